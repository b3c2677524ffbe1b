"""How a list of forecasts is made: in memory, or by a command that keeps them in its folder."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from fmrl_jax.runs.stopwatch import Stopwatch

Arrays: TypeAlias = dict[str, np.ndarray]
Work: TypeAlias = Callable[[int], Mapping[str, np.ndarray]]
StageRunner: TypeAlias = Callable[[str | None, str, int, Work], Arrays]
"""``runs.ledger.Ledger.run``, or ``run_in_memory``."""


def run_in_memory(stage: str | None, title: str, count: int, work: Work) -> Arrays:
    """The results of ``work(0)`` to ``work(count - 1)``, stacked, and the ``seconds`` of each."""
    items = []
    for index in range(count):
        with Stopwatch() as stopwatch:
            item = {name: np.asarray(x) for name, x in work(index).items()}
        timing = stopwatch.timing()
        items.append(item | {"seconds": np.array(timing["total_s"] - timing["compile_s"])})
    return {name: np.stack([item[name] for item in items]) for name in items[0]}
