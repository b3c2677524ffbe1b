"""Table 6.1 (Benechehab 2026), on a folder with the two UCI tables."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tables import show as show
from benchmarks.trained import FIRST_SEED, SEEDS, trained
from fmrl_jax.jobs import RewardConfig, reward

TABLES = {"credit_default": "default_payment_next_month", "poker_hand_train": "ORD"}
PRINTED = {
    "credit_default": {
        "nll": "0.798 (0.705)",
        "identity": "0.755 (0.577)",
        "heuristic": "0.820 (0.713)",
    },
    "poker_hand_train": {"nll": "0.486", "identity": "0.382", "heuristic": "0.524"},
}
POLICIES: dict[str, Any] = {
    "linear": {"architecture": "linear", "estimator": "reinforce"},
    "network": {},
}
"""The thesis's setting, and our default."""


def run(folder: str) -> dict[str, Any]:
    rows = []
    for table, target in TABLES.items():
        for policy, settings in POLICIES.items():
            found: dict[str, list[Any]] = {}
            for method in ("identity", "heuristic"):
                options = settings | {"method": method, "seed": FIRST_SEED, "seeds": SEEDS}
                config = RewardConfig(Path(folder, f"{table}.csv"), target=(target,), **options)
                result = trained(f"{table}-{policy}-{method}", config, job=reward)
                found |= {name: [row] for name, row in result["baselines"].items()}
                found[method] = [run["metrics"] for run in result["runs"]]
            rows += [
                {"table": table, "policy": policy, "method": method}
                | {
                    key: np.mean([one.get(key, np.nan) for one in runs])
                    for key in ("accuracy", "auc")
                }
                | {"thesis": PRINTED[table].get(method, "") if policy == "linear" else ""}
                for method, runs in found.items()
            ]
    return {"rows": rows}
