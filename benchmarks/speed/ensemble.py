"""One likelihood step of a Gaussian ensemble, beside mbrl-lib."""

from typing import Any

from benchmarks.speed.timing import beside_peers, show_speed
from benchmarks.speed.training import time_ensemble
from fmrl_jax.commands.bench.workloads import ensemble


def run() -> dict[str, Any]:
    beside_peers()
    eight, seven, rounded = (
        time_ensemble(ensemble(256, members, precision), ["mbrl-lib"])
        for members, precision in ((8, "float32"), (7, "float32"), (8, "bfloat16"))
    )
    return eight | {"seven_members": seven, "bfloat16": rounded | {"fraction_of_peak": None}}


def show(result: dict[str, Any]) -> str:
    parts = {
        "One step of 8 members of 4 x 200, batch 256": result,
        "The same with 7 members": result["seven_members"],
        "8 members, ours in bfloat16 and the peer in float32": result["bfloat16"],
    }
    return "\n".join(show_speed(title, part) for title, part in parts.items())
