"""The one training loop: compiled chunks of steps, mapped over runs and sharded over devices."""

import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from fmrl_jax.backend.process import suggest_configuring
from fmrl_jax.capabilities import follows
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Learner, State
from fmrl_jax.runs.identity import Identity, identify, in_run_folder, of_seeds
from fmrl_jax.runs.programs import Programs, programs_of, select_run
from fmrl_jax.runs.protocols import Resumes
from fmrl_jax.runs.sharding import BY_RUN, SHARED, Layout
from fmrl_jax.runs.sweeps import Run, stack_hparams
from fmrl_jax.runs.termination import deferred_termination
from fmrl_jax.runs.waves import Waves
from fmrl_jax.settings import local_path

Log = dict[str, np.ndarray]
"""One value for each run under each name: a mean over a chunk's steps and over the members."""


@dataclass(frozen=True)
class Evaluation:
    """A measurement on the host of what the runs would export, which joins their log.

    Attributes:
        every: The steps between two. The last step has one too.
        measure: It takes a list of exported models, and gives one value for each under each name.
            It must not change them.
        names: Those names. In the other logs, and for a diverged run, their values are NaN.
    """

    every: int
    measure: Callable[[list[PyTree]], Log]
    names: tuple[str, ...]


@dataclass(frozen=True)
class Training:
    """What ``train`` returns. Lists have one entry for each run."""

    models: list[PyTree] = field(repr=False)
    """What the learner exports."""
    statuses: list[str]
    """``finished``, or ``diverged`` if the info of a step was not finite."""
    history: dict[str, np.ndarray] = field(repr=False)
    """The logs as ``[chunks, runs]`` arrays, with the count of steps under ``step``."""
    resumed_steps: int
    """Summed over the waves."""
    states: list[State] = field(repr=False)
    """The learner's last states, on the host."""


def train(
    learner: Learner,
    data: PyTree,
    runs: Sequence[Run] = (Run(),),
    *,
    steps: int,
    log_every: int = 100,
    checkpoints: str | Path | None = None,
    checkpoint_every: float = 60.0,
    on_log: Callable[[Log], None] | None = None,
    devices: Sequence[jax.Device] | None = None,
    wave_size: int | None = None,
    evaluation: Evaluation | None = None,
) -> Training:
    """Train the runs side by side in one compiled program, in waves if they do not all fit.

    Args:
        learner: the method. Equal learners, if hashable, share their compiled programs.
        data: any pytree, held once on each device.
        runs: seeds and traced hyperparameters, as from ``grid``.
        steps: how many times to call ``learner.step``.
        log_every: the steps in a chunk. Validation, logs and checkpoints come between chunks.
        checkpoints: a folder to save in, and to resume from. Resuming changes no result. One that
            holds other seeds, hparams or data, another learner or more steps is refused. Runs
            that follow those of the folder are added to it. A SIGTERM waits for the end of the
            chunk, and for its checkpoint.
        checkpoint_every: at most this many seconds between checkpoints, if a chunk takes less.
        on_log: called with each chunk's log, and on resuming first with those already made. Under
            ``run`` it has the places in ``runs`` of its wave.
        devices: by default all of this process.
        wave_size: the most runs at once. By default as many as fit in half of the memory.
        evaluation: what to measure along the way, such as returns without exploration.

    Returns:
        What each run exported, whether it diverged, and the logs.
    """
    if min(steps, log_every, len(runs), 1 if wave_size is None else wave_size) < 1:
        raise InputError("Training needs at least one run, one step and one step for each log.")
    if len({frozenset(run.hparams) for run in runs}) > 1:
        raise InputError("The `runs` name different hparams. Give each of them all the names.")
    devices, folder = (
        devices or jax.local_devices(),
        None if checkpoints is None else local_path("`checkpoints`", checkpoints),
    )
    whole = _checkpoints().saved_runs(folder) if folder else 0
    runner = _WaveRunner(
        learner=learner,
        programs=programs_of(learner),
        data=jax.device_put(data),
        devices=devices,
        waves=Waves(len(runs), wave_size, devices, folder, whole),
        steps=steps,
        log_every=log_every,
        checkpoint_every=checkpoint_every,
        on_log=on_log or (lambda log: None),
        evaluation=evaluation,
    )
    states: list[State] = []
    histories, resumed_steps, ends = [], 0, list[int]()
    while len(states) < len(runs):
        wave = runner.waves.starting_at(len(states))
        if found := runner.train(wave, [runs[place] for place in wave], ends):
            state, logs, resumed = found
            states += [select_run(state, index) for index in range(len(wave))]
            histories.append(_stack(logs))
            resumed_steps += resumed
            ends = max(ends, histories[-1]["step"][:, 0].tolist(), key=len)
    history = _side_by_side(histories)
    return Training(
        models=[learner.export(one) for one in states],
        statuses=["diverged" if flag else "finished" for flag in history["diverged"][-1]],
        history=history,
        resumed_steps=resumed_steps,
        states=states,
    )


@dataclass(frozen=True)
class _WaveRunner:
    """What the waves of one call of ``train`` share."""

    learner: Any
    programs: Programs
    data: Any
    devices: Sequence[Any]
    waves: Waves
    steps: int
    log_every: int
    checkpoint_every: float
    on_log: Callable[[Log], None]
    evaluation: Evaluation | None

    def train(
        self, wave: range, runs: list[Run], ends: list[int]
    ) -> tuple[State, list[Log], int] | None:
        """The last state, the logs and the steps resumed; or None if the wave must be shorter.

        Its chunks have the ``ends`` of earlier waves', which may have begun with fewer steps.
        """
        seeds = np.array([run.seed for run in runs], np.uint32)
        hparams = stack_hparams(runs)
        programs, specs, measured = self.programs, self.programs.specs, self.waves.can_shrink(wave)
        members = programs.members(hparams, self.data)
        if len(runs) * members > 1:
            suggest_configuring()
        layout = Layout.choose(len(runs), members, self.devices)
        shared = layout.place(hparams, BY_RUN), layout.place(self.data, SHARED)
        initialise, start = programs.initialise(layout.mesh), (layout.place(seeds, BY_RUN), *shared)
        if measured and not self.waves.fits(
            wave, layout.device_bytes(initialise.eval_shape(*start), specs)
        ):
            return None
        folder = self.waves.folder(wave)
        # A run folder has checked its job's settings and data, in ways that survive rounding.
        unchecked = folder is not None and not in_run_folder(folder)
        identity = (
            identify(self.learner, seeds, hparams, self.data) if unchecked else of_seeds(seeds)
        )
        step, logs = 0, list[Log]()
        if folder and _checkpoints().saved_steps(folder):
            # The fresh state leaves the devices before the stored one arrives.
            step, state, logs = self._restore(
                folder, identity, layout.fetch(initialise(*start), specs)
            )
            state = layout.place(state, specs)
            if follows(self.learner, Resumes) and step < self.steps:
                state = programs.resume(layout.mesh, (state, *shared))
        else:
            state = initialise(*start)
        resumed, places = step, {"run": np.array(wave)}
        for log in logs:
            self.on_log(log | places)

        sizes = self.steps, min(self.log_every, self.steps)
        if measured and not self.waves.fits(
            wave, programs.device_bytes(layout.mesh, (state, *shared), *sizes)
        ):
            return None
        saved_at = time.monotonic()
        while step < self.steps and not _ended(logs):
            end = (
                ends[at] if (at := bisect_right(ends, step)) < len(ends) else step + self.log_every
            )
            every = self.evaluation.every if self.evaluation else self.steps
            end = min(end, step - step % every + every)
            began, chunk = time.monotonic(), range(step, min(end, self.steps))
            with deferred_termination(folder is not None) as terminated:
                state, *infos = programs.advance(layout.mesh, (state, *shared), chunk)
                step = chunk.stop
                info, checks = layout.fetch(infos, programs.info_spec)
                logs.append(_summarise(step, info, checks, len(runs), logs))
                if self.evaluation:
                    falls = step % every == 0 or step == self.steps
                    on_host = layout.fetch(state, specs) if falls else None
                    logs[-1] |= self._evaluate(self.evaluation, on_host, logs[-1]["diverged"])
                due = 2 * time.monotonic() - saved_at - began >= self.checkpoint_every
                if folder and (due or terminated.is_set() or step == self.steps or _ended(logs)):
                    _checkpoints().save_checkpoint(
                        folder, step, layout.fetch(state, specs), _stack(logs), identity
                    )
                    saved_at = time.monotonic()
            self.on_log(logs[-1] | places)
        return layout.fetch(state, specs), logs, resumed

    def _evaluate(self, evaluation: Evaluation, state: State | None, diverged: np.ndarray) -> Log:
        """Its part of a log. There is no state where none is due."""
        log = {name: np.full(len(diverged), np.nan) for name in evaluation.names}
        if state is not None and (sound := np.flatnonzero(~diverged).tolist()):
            found = evaluation.measure([self.learner.export(select_run(state, i)) for i in sound])
            for name, values in log.items():
                values[sound] = found[name]
        return log

    def _restore(
        self, folder: Path, identity: Identity, fresh: State
    ) -> tuple[int, State, list[Log]]:
        """The step, the states on the host and the logs of a wave's latest checkpoint."""
        step, state, history = _checkpoints().restore_checkpoint(folder, fresh, identity)
        if step > self.steps:
            raise InputError(
                f"{folder} holds a checkpoint after {step:,} steps, and `steps` is {self.steps:,}. "
                "Ask for no fewer, or give `checkpoints` a new folder."
            )
        rows = zip(*history.values(), strict=True)
        return step, state, [dict(zip(history, row, strict=True)) for row in rows]


def _checkpoints() -> Any:
    """Orbax takes a second to import, which a caller without a folder is spared."""
    from fmrl_jax.runs import checkpoints

    return checkpoints


def _summarise(step: int, info: Log, checks: Log, runs: int, earlier: list[Log]) -> Log:
    log = {
        name: values.reshape(runs, -1).mean(axis=1, dtype=np.float64)
        for name, values in (info | checks).items()
    }
    last = earlier[-1] if earlier else {"diverged": np.zeros(runs, bool)}
    diverged = last["diverged"]
    for name in info:
        # What a stopped run does while it waits for its neighbours does not count.
        diverged = diverged | (~np.isfinite(log[name]) & (last.get("stopped", 0) != 1))
    return log | {"step": np.full(runs, step), "diverged": diverged}


def _ended(logs: list[Log]) -> bool:
    """Whether every run has stopped early or diverged."""
    return bool(logs) and bool(np.all(logs[-1]["diverged"] | (logs[-1].get("stopped", 0) == 1)))


def _stack(logs: list[Log]) -> dict[str, np.ndarray]:
    return {name: np.stack([log[name] for log in logs]) for name in sorted(logs[0])}


def _side_by_side(histories: list[Log]) -> Log:
    """A wave that ended early repeats its last log."""
    steps = max((history["step"][:, :1] for history in histories), key=len)

    def padded(values: np.ndarray) -> np.ndarray:
        return np.pad(values, ((0, len(steps) - len(values)), (0, 0)), mode="edge")

    joined = {name: np.hstack([padded(one[name]) for one in histories]) for name in histories[0]}
    return joined | {"step": steps.repeat(joined["step"].shape[1], axis=1)}
