"""The stages of training within one job: their checkpoints, ``metrics.jsonl`` and progress."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fmrl_jax.interfaces import Learner
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.progress import progress_bar
from fmrl_jax.runs.runner import Log, Training, train
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.tracking import Tracker


class Journal:
    """Trains in a run folder. Each stage resumes from its own checkpoints."""

    def __init__(
        self, folder: Path, checkpoint_every: float, trackers: Sequence[Tracker] = ()
    ) -> None:
        self.folder, self.trackers = folder, trackers
        self.checkpoint_every = checkpoint_every
        self.resumed_steps = 0
        # A checkpoint holds its stage's log, so the file is written anew and no line comes twice.
        self._metrics = folder / "metrics.jsonl"
        self._metrics.write_text("")

    def train(
        self,
        stage: str,
        title: str,
        learner: Learner,
        data: Any,
        runs: Mapping[int, Run] | Sequence[tuple[int, Run]],
        *,
        steps: int,
        log_every: int,
        steps_each: int = 1,
    ) -> Training:
        """Train ``runs``, whose keys are their places in the job's result. Pairs may repeat one.

        Each of the learner's steps counts as ``steps_each``: one for each of its environments.
        """
        pairs = list(runs.items() if isinstance(runs, Mapping) else runs)
        with progress_bar(title) as update, self._metrics.open("a", encoding="utf-8") as file:

            def record(log: Log) -> None:
                wave, lines = log.pop("run"), []
                for index, place in enumerate(wave):
                    row = {name: log[name][index] for name in sorted(log)}
                    row["step"] = row["step"] * steps_each
                    lines.append(plain({"stage": stage, "run": pairs[place][0], **row}))
                file.writelines(json.dumps(line) + "\n" for line in lines)
                file.flush()
                for tracker in self.trackers:
                    tracker.record(lines)
                step = int(log["step"][0])
                which = f" of runs {wave[0]:,} to {wave[-1]:,}" * (len(wave) < len(pairs))
                share = (wave[0] + len(wave) * step / steps) / len(pairs)
                update(share, f"{step * steps_each:,} steps{which}")

            training = train(
                learner,
                data,
                [run for _, run in pairs],
                steps=steps,
                log_every=log_every,
                checkpoints=self.folder / "checkpoints" / stage,
                checkpoint_every=self.checkpoint_every,
                on_log=record,
            )
        self.resumed_steps += training.resumed_steps * steps_each
        return training
