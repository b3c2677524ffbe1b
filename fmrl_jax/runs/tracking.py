"""A job's log, as it grows, in TensorBoard or in Weights & Biases."""

import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from fmrl_jax.errors import InputError
from fmrl_jax.extras import require_extra
from fmrl_jax.runs.files import flat_metrics

Line = Mapping[str, Any]
"""One of ``metrics.jsonl``: a ``stage``, a ``run``, a ``step`` and numbers."""


class Tracker(Protocol):
    def record(self, lines: Sequence[Line]) -> None:
        """The lines of one chunk, which share their stage and step."""

    def close(self, result: Mapping[str, Any] | None) -> None:
        """There is no result if the job failed."""


def _numbers(line: Line) -> dict[str, float]:
    return {
        f"{line['stage']}/{name}": float(value)
        for name, value in line.items()
        if name not in ("stage", "run", "step") and value is not None
    }


def _final(run: Mapping[str, Any]) -> dict[str, float]:
    rows = (("hparams", run["hparams"]), ("test", flat_metrics(run["metrics"])))
    return {f"{kind}/{k}": x for kind, row in rows for k, x in row.items() if type(x) is float}


class TensorBoard:
    """A folder of events for each run. No file stays open, since the runs may be thousands."""

    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        self._folder, self._name = folder / "tensorboard", f"events.out.tfevents.{time.time():.0f}"
        # A resumed job tells its whole log again.
        shutil.rmtree(self._folder, ignore_errors=True)

    def record(self, lines: Sequence[Line]) -> None:
        for line in lines:
            self._write(line["run"], line["step"], _numbers(line))

    def close(self, result: Mapping[str, Any] | None) -> None:
        for index, run in enumerate(result["runs"] if result else ()):
            self._write(index, 0, _final(run))

    def _write(self, run: int, step: int, numbers: Mapping[str, float]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        values = [{"tag": tag, "simple_value": value} for tag, value in numbers.items()]
        event = Event(wall_time=time.time(), step=step, summary={"value": values})
        (folder := self._folder / f"run-{run}").mkdir(parents=True, exist_ok=True)
        with (folder / self._name).open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


class WeightsAndBiases:
    """One of its runs for the folder, with a curve for each of ours and their table at the end."""

    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        import wandb

        self._stages: set[str] = set()
        try:
            self._run = wandb.init(
                dir=folder,
                name=str(folder),
                config=dict(config),
                reinit="create_new",
                settings=wandb.Settings(console="off", quiet=True),
            )
        except wandb.Error as error:
            raise InputError(
                f"Weights & Biases did not start: {error} Log in, or set WANDB_MODE=offline."
            ) from error

    def record(self, lines: Sequence[Line]) -> None:
        if (stage := lines[0]["stage"]) not in self._stages:
            self._stages.add(stage)
            self._run.define_metric(f"{stage}/*", step_metric=f"steps/{stage}")
        numbers = {f"{k}/run-{line['run']}": x for line in lines for k, x in _numbers(line).items()}
        self._run.log(numbers | {f"steps/{stage}": lines[0]["step"]})

    def close(self, result: Mapping[str, Any] | None) -> None:
        import wandb

        if result:
            rows = [
                {"run": index, "seed": run["seed"], "status": run["status"], **_final(run)}
                for index, run in enumerate(result["runs"])
            ]
            names = list(dict.fromkeys(name for row in rows for name in row))
            cells = [[row.get(name) for name in names] for row in rows]
            self._run.log({"runs": wandb.Table(columns=names, data=cells)})
            self._run.summary["verdict"] = result["verdict"]
        self._run.finish(exit_code=0 if result else 1)


TRACKERS: dict[str, Any] = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases}


def require_trackers(names: Sequence[str]) -> None:
    for name in names:
        if name not in TRACKERS:
            raise InputError(f"`log` has {name!r}. Choose {' or '.join(TRACKERS)}.")
        require_extra(name, f"The logs of `log={name}`")
