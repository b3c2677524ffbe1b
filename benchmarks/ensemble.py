"""One likelihood step of a Gaussian ensemble, beside mbrl-lib."""

from typing import Any

from benchmarks.timing import beside_peers, show_speed
from benchmarks.training import time_ensemble
from fmrl_jax.speed.workloads import ensemble


def run() -> dict[str, Any]:
    beside_peers()
    eight, seven = (time_ensemble(ensemble(256, members), ["mbrl-lib"]) for members in (8, 7))
    return eight | {"seven_members": seven}


def show(result: dict[str, Any]) -> str:
    return "\n".join(
        show_speed(f"One step of {part['sizes']['members']} members of 4 x 200, batch 256", part)
        for part in (result, result["seven_members"])
    )
