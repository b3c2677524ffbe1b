"""What a recipe trains with: the runner, and with a folder also checkpoints, a log and progress."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxtyping import PyTree

from fmrl_jax.interfaces import Learner
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import read_config
from fmrl_jax.runs.identity import in_run_folder
from fmrl_jax.runs.progress import progress_bar
from fmrl_jax.runs.runner import Evaluation, Log, Training, train
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.tracking import Tracker
from fmrl_jax.settings import local_path


class Trainer:
    """Trains the stages of a recipe, such as the candidates of ``fit_dynamics``.

    Args:
        folder: Where each stage keeps its checkpoints, from which it resumes, and adds its log
            to ``metrics.jsonl``. Progress then goes to stderr. Without one, nothing is written or
            printed.
        checkpoint_every: At most this many seconds between checkpoints.
        trackers: Further receivers of the log.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        checkpoint_every: float = 60.0,
        trackers: Sequence[Tracker] = (),
    ) -> None:
        self.folder = None if folder is None else local_path("`folder`", folder)
        self.checkpoint_every, self.trackers = checkpoint_every, trackers
        self.resumed_steps = 0
        if self.folder is not None:
            # A checkpoint holds its stage's log, so the file starts anew and no line comes twice.
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / "metrics.jsonl").write_text("")

    def train(
        self,
        stage: str,
        title: str,
        learner: Learner,
        data: PyTree,
        runs: Mapping[int, Run] | Sequence[tuple[int, Run]],
        *,
        steps: int,
        log_every: int,
        steps_each: int = 1,
        evaluation: Evaluation | None = None,
    ) -> Training:
        """Train one stage, as ``runs.train`` does.

        Args:
            stage: The name of its checkpoints and of its lines in the log.
            title: That of its progress bar.
            learner: The method.
            data: What all runs share.
            runs: Each run under its place in the recipe's result. Pairs may repeat a place.
            steps: How many times to call ``learner.step``.
            log_every: The steps between two logs.
            steps_each: What one such step counts for in the log, such as one for each environment.
            evaluation: What to measure along the way.

        Returns:
            The models, statuses and logs of the runs, in their order.
        """
        pairs = list(runs.items() if isinstance(runs, Mapping) else runs)
        schedule: dict[str, Any] = {
            "steps": steps,
            "log_every": log_every,
            "evaluation": evaluation,
        }
        if self.folder is None:
            return train(learner, data, [run for _, run in pairs], **schedule)
        metrics = self.folder / "metrics.jsonl"
        checkpoints = _stage_folder(self.folder, stage, min(dict(pairs), default=0))
        with progress_bar(title) as update, metrics.open("a", encoding="utf-8") as file:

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
                **schedule,
                checkpoints=checkpoints,
                checkpoint_every=self.checkpoint_every,
                on_log=record,
            )
        self.resumed_steps += training.resumed_steps * steps_each
        return training


def _stage_folder(folder: Path, stage: str, first: int) -> Path:
    """That of a stage's checkpoints, whose runs begin at the place ``first``.

    In a run folder that has grown, added runs follow the older ones in their stage. A stage of
    added runs alone lies apart, since older ones may have had its name.
    """
    path = folder / "checkpoints" / stage
    growth = read_config(folder).get("growth", ()) if first and in_run_folder(path) else ()
    counts = [len(extent["points"]) * extent["seeds"] for extent in growth]
    older = max((count for count in counts if count <= first), default=0)
    return folder / "checkpoints" / f"{stage}-after{older}" if older else path
