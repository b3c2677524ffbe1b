"""What the speed benchmarks share: taking turns with the peers, and the ratio to the strongest."""

import time
from collections.abc import Callable, Collection, Mapping
from statistics import median
from typing import Any

from fmrl_jax.commands.bench.device import hardware as hardware
from fmrl_jax.commands.bench.device import matrix_peak as matrix_peak
from fmrl_jax.commands.bench.device import seconds as seconds

ROUNDS = 7
TRIAL_ROUNDS, MARGIN = 3, 1.15
"""After so many rounds, an arrangement that is this much slower than its peer's best drops out."""
PAUSE = 0.1
"""Seconds for one side's idle threads to stop spinning before the other side starts."""


def peer_of(arrangement: str) -> str:
    """``pytorch, batched, one process`` counts as ``pytorch``."""
    return arrangement.partition(",")[0]


class Turns:
    """Times of ours and of the peers, taken in turn so that a busy machine slows both.

    ``own`` names those of the others that are no peers, but our work done in another way.
    """

    def __init__(
        self, others: Mapping[str, Callable[[], float]], own: Collection[str] = ()
    ) -> None:
        self._others, self._own = dict(others), own
        self._times: dict[str, list[float]] = {name: [] for name in ("ours", *others)}

    def add(self, ours: float) -> None:
        """Record a time of ours, and give each of the others its turn."""
        self._times["ours"].append(ours)
        for name, other in self._others.items():
            time.sleep(PAUSE)
            self._times[name].append(other())
        time.sleep(PAUSE)
        if len(self._times["ours"]) == 1 + TRIAL_ROUNDS:
            found = self.medians()
            for name, taken in found["arrangements"].items():
                if taken > MARGIN * found["peers"][peer_of(name)]:
                    del self._others[name]

    def medians(self) -> dict[str, Any]:
        """The median times, without the first round, which compiles. A peer counts at its best."""
        every = {name: median(times[1:]) for name, times in self._times.items()}
        ours, own = every.pop("ours"), {f"{name}_s": every.pop(name) for name in self._own}
        # One that dropped out was timed at other moments, so it cannot come back as the best.
        running = sorted((name for name in every if name in self._others), key=every.__getitem__)
        peers = {peer_of(name): every[name] for name in reversed(running)}
        return {
            "ours_s": ours,
            **own,
            "peers": peers,
            "speedup": {name: taken / ours for name, taken in peers.items()},
            "strongest": running[0],
            "ratio": every[running[0]] / ours,
            "arrangements": every,
        }


def show_speed(title: str, result: dict[str, Any]) -> str:
    ours, strongest = result["ours_s"], result["strongest"]
    rows = [("ours", ours, f"compiling: {result['compile_s']:.1f} s")]
    for key, name in (
        ("library_s", "ours, without configure_process"),
        ("bfloat16_s", "ours, bfloat16"),
    ):
        if key in result:
            ratio = result["arrangements"][strongest] / result[key]
            rows.append((name, result[key], f"{ratio:.2f} times as fast as the strongest peer"))
    for name, taken in sorted(result["arrangements"].items(), key=lambda item: item[1]):
        rows.append((name, taken, f"{taken / ours:.2f} x ours"))
    width = max(len(name) for name, _, _ in rows)
    lines = [f"  {name:<{width}}{1e3 * taken:10.2f} ms   {text}" for name, taken, text in rows]
    lines += [f"  {name} failed, so the ratio may flatter us." for name in result.get("failed", ())]
    lines.append(f"  Ours is {result['ratio']:.2f} times as fast as the strongest: {strongest}.")
    if result.get("fraction_of_peak") is not None:
        lines.append(f"  It runs at {result['fraction_of_peak']:.0%} of the matrix peak.")
    return "\n".join([title, *lines])
