"""The time and peak memory of ``fmrl fit``, with its defaults, on up to a million transitions."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

SIZES = (100_000, 1_000_000)
OBSERVATIONS, ACTIONS, EPISODE = 17, 6, 1000


def _write_episodes(path: Path, transitions: int) -> None:
    """A stable non-linear system under random actions."""
    random, episodes = np.random.default_rng(0), transitions // EPISODE
    mixing = np.linalg.qr(random.normal(size=(OBSERVATIONS, OBSERVATIONS)))[0]
    gains = random.normal(size=(ACTIONS, OBSERVATIONS))
    actions = random.uniform(-1, 1, (episodes, EPISODE, ACTIONS)).astype(np.float32)
    states = np.zeros((episodes, EPISODE + 1, OBSERVATIONS), np.float32)
    for step in range(EPISODE):
        push = np.tanh(states[:, step] @ mixing + actions[:, step] @ gains)
        states[:, step + 1] = 0.9 * states[:, step] + 0.1 * push
    np.savez(
        path,
        observations=states[:, :-1].reshape(transitions, -1),
        next_observations=states[:, 1:].reshape(transitions, -1),
        actions=actions.reshape(transitions, -1),
        timeouts=np.arange(transitions) % EPISODE == EPISODE - 1,
    )


def _measure(folder: Path, transitions: int) -> dict[str, Any]:
    data, out = folder / f"{transitions}.npz", folder / str(transitions)
    _write_episodes(data, transitions)
    command = [sys.executable, "-m", "fmrl_jax", "fit", str(data), "--out", str(out)]
    cold = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / f"cache{transitions}")}
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=sys.stderr, env=cold) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError("fmrl fit failed; its message is above.")
    result = json.loads((out / "result.json").read_bytes())
    return {
        "transitions": transitions,
        "seconds": time.perf_counter() - began,
        "peak_gb": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
        "steps": result["config"]["steps"],
        "r2_mean": result["runs"][0]["metrics"]["r2_mean"],
    }


def run() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        rows = [_measure(Path(folder), size) for size in SIZES]
    return {"sizes": rows, "time_ratio": rows[-1]["seconds"] / rows[0]["seconds"]}


def show(result: dict[str, Any]) -> str:
    lines = [
        "{transitions:>9,} transitions: {seconds:.0f} s, {peak_gb:.2f} GB, {steps:,} steps, "
        "mean R² {r2_mean:.3f}".format(**row)
        for row in result["sizes"]
    ]
    return "\n".join(
        [*lines, f"Ten times the data takes {result['time_ratio']:.1f} times as long."]
    )
