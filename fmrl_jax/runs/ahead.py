"""Compiling the programs of later stages in a thread, while an earlier one trains."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self

import jax
import numpy as np
from jaxtyping import PyTree

from fmrl_jax.interfaces import Learner
from fmrl_jax.runs.programs import programs_of
from fmrl_jax.runs.sharding import BY_RUN, SHARED, Layout
from fmrl_jax.runs.sweeps import Run, stack_hparams
from fmrl_jax.runs.trainer import Trainer

MOST_RUNS = 16
"""More may go in waves, whose programs differ. They also train for far longer than they compile."""


class Ahead:
    """A context in which stages can be compiled before they are trained. It changes no result."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._thread = trainer, ThreadPoolExecutor(1)
        self._jobs: dict[str, Future[None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)

    def compile(
        self, stage: str, learner: Learner, data: PyTree, runs: Sequence[Run], *sizes: int
    ) -> None:
        """Queue a stage, unless it has a checkpoint. ``sizes`` are its steps, and a chunk's."""
        folder = self._trainer.folder
        if len(runs) <= MOST_RUNS and not (folder and (folder / "checkpoints" / stage).exists()):
            self._jobs[stage] = self._thread.submit(_compile, learner, data, runs, *sizes)

    def wait_for(self, stage: str) -> None:
        """Let its compiling end, if it has begun. Training meets any error again, and raises it."""
        if (job := self._jobs.pop(stage, None)) and not job.cancel():
            wait([job])


def _compile(learner: Learner, data: PyTree, runs: Sequence[Run], steps: int, chunk: int) -> None:
    programs, hparams = programs_of(learner), stack_hparams(runs)
    layout = Layout.choose(len(runs), programs.members(hparams, data), jax.local_devices())
    shared = layout.place(hparams, BY_RUN), layout.place(data, SHARED)
    seeds = layout.place(np.zeros(len(runs), np.uint32), BY_RUN)
    state = programs.initialise(layout.mesh).lower(seeds, *shared).compile().out_info
    programs.device_bytes(layout.mesh, (state, *shared), steps, chunk)
