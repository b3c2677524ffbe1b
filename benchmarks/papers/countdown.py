"""A small Figure 6.5 (Benechehab 2026): held-out accuracy on easy Countdown."""

from typing import Any

from benchmarks.tables import show as show
from benchmarks.trained import trained
from fmrl_jax import InputError
from fmrl_jax.jobs import FinetuneConfig, finetune

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CASES: dict[str, Any] = {
    "learned": {},
    "oracle": {"reward": "oracle"},
    "sft": {"method": "sft", "steps": 150},
    "cold-minilm": {"encoder": MINILM, "warm_start": 0},
    "cold-penalised": {"encoder": MINILM, "warm_start": 0, "format_penalty": 100.0},
}
"""Supervised tuning gets as many steps as the warm start and GRPO together."""


def run(*cases: str) -> dict[str, Any]:
    if unknown := set(cases) - set(CASES):
        raise InputError(f"There is no case {min(unknown)}. Choose from {', '.join(CASES)}.")
    rows = []
    for case in cases or CASES:
        result = trained(
            f"countdown-{case}", FinetuneConfig("countdown", **CASES[case]), job=finetune
        )
        rows.append(
            {"case": case, "prompts": result["data"]["split"]["test"]["examples"]}
            | {"before": result["baselines"]["before"]["accuracy"]}
            | {"warm_start": result["baselines"].get("warm_start", {}).get("accuracy", "")}
            | {"after": result["runs"][0]["metrics"].get("accuracy")}
            | {"minutes": result["timing"]["total_s"] / 60}
        )
    return {"rows": rows, "model": FinetuneConfig.model}
