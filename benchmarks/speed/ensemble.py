"""One likelihood step of a Gaussian ensemble, beside mbrl-lib."""

from functools import partial
from typing import Any

from benchmarks.speed.peers.environment import TORCH
from benchmarks.speed.peers.processes import Peer
from benchmarks.speed.timing import show_speed
from benchmarks.speed.training import MBRL_WAYS, ensemble_sizes, time_work
from fmrl_jax import InputError
from fmrl_jax.commands.bench.workloads import ensemble

MBRL = Peer("mbrl_worker", TORCH, MBRL_WAYS, "members")


def run(members: str = "8", *others: str) -> dict[str, Any]:
    if others or not members.isdecimal() or int(members) < 1:
        raise InputError("ensemble takes one number: its members.")
    work = partial(ensemble, 256, int(members))
    return time_work(
        work, [MBRL], ensemble_sizes, 30, variants={"bfloat16": partial(work, "bfloat16")}
    )


def show(result: dict[str, Any]) -> str:
    members = result["sizes"]["members"]
    return show_speed(f"One step of {members} members of 4 x 200, batch 256", result)
