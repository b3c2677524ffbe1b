"""One outer step of Figure 6.3's bilevel problem, beside the same in PyTorch."""

from functools import partial
from typing import Any

from benchmarks.speed.peers.environment import TORCH
from benchmarks.speed.peers.processes import Peer
from benchmarks.speed.timing import show_speed
from benchmarks.speed.training import time_work
from fmrl_jax.commands.bench.gaussian_task import HIDDEN, SIZE
from fmrl_jax.commands.bench.workloads import bilevel

SIZES = {"rows": 256, "size": SIZE, "hidden": HIDDEN, "inner_steps": 50, "linear_steps": 10}
PYTORCH = Peer("bilevel_worker", TORCH, ("pytorch", "torch.compile"))


def run() -> dict[str, Any]:
    return time_work(partial(bilevel, SIZES["rows"]), [PYTORCH], SIZES, 2, their_steps=4)


def show(result: dict[str, Any]) -> str:
    sizes = ", ".join(f"{name} {size}" for name, size in SIZES.items())
    return show_speed(f"One outer step of a bilevel solve: {sizes}", result)
