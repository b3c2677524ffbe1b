"""One outer step of Figure 6.3's bilevel problem, beside the same in PyTorch."""

from typing import Any

from benchmarks.speed.timing import beside_peers, show_speed
from benchmarks.speed.training import time_work
from fmrl_jax.commands.bench.gaussian_task import HIDDEN, SIZE
from fmrl_jax.commands.bench.workloads import bilevel

SIZES = {"rows": 256, "size": SIZE, "hidden": HIDDEN, "inner_steps": 50, "linear_steps": 10}


def run() -> dict[str, Any]:
    beside_peers()
    work = bilevel(SIZES["rows"])
    return time_work(work, ["pytorch"], SIZES, 1, work.steps)


def show(result: dict[str, Any]) -> str:
    sizes = ", ".join(f"{name} {size}" for name, size in SIZES.items())
    return show_speed(f"One outer step of a bilevel solve: {sizes}", result)
