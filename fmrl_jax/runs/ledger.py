"""Forecasts that take minutes, kept as they are made so that a killed job goes on."""

import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from fmrl_jax.runs.checkpoints import Arrays, read_arrays, write_arrays
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.progress import progress_bar
from fmrl_jax.runs.stopwatch import Stopwatch


class Ledger:
    """Runs a job's stages, each a list of items, with their checkpoints, log and progress."""

    def __init__(self, folder: Path, checkpoint_every: float) -> None:
        self.folder = folder
        self.checkpoint_every = checkpoint_every
        self.resumed_items = 0
        self._metrics = folder / "metrics.jsonl"
        self._metrics.write_text("")

    def run(
        self,
        stage: str | None,
        title: str,
        count: int,
        work: Callable[[int], Mapping[str, np.ndarray]],
    ) -> Arrays:
        """The results of ``work(0)`` to ``work(count - 1)``, stacked.

        ``seconds`` is added: each item's time, less its compiling. Without a stage, nothing is
        stored or resumed.
        """
        folder = None if stage is None else self.folder / "checkpoints" / stage
        # Each checkpoint holds the items since the one before, and is named by the first of them.
        done: list[Arrays] = []
        while folder is not None and (folder / str(len(done))).is_dir():
            saved = read_arrays(folder / str(len(done)))
            done += [
                dict(zip(saved, row, strict=True)) for row in zip(*saved.values(), strict=True)
            ]
        self.resumed_items += len(done)
        stored, saved_at = len(done), time.monotonic()
        with progress_bar(title) as update, self._metrics.open("a", encoding="utf-8") as file:
            for index in range(count):
                if index == len(done):
                    with Stopwatch() as stopwatch:
                        item = {name: np.asarray(x) for name, x in work(index).items()}
                    timing = stopwatch.timing()
                    done.append(
                        item | {"seconds": np.array(timing["total_s"] - timing["compile_s"])}
                    )
                    due = time.monotonic() - saved_at + timing["total_s"] >= self.checkpoint_every
                    if folder is not None and (due or index + 1 == count):
                        write_arrays(folder / str(stored), _stack(done[stored:]))
                        stored, saved_at = len(done), time.monotonic()
                scalars = {name: x for name, x in sorted(done[index].items()) if not x.ndim}
                print(json.dumps(plain({"stage": title, "item": index, **scalars})), file=file)
                file.flush()
                update((index + 1) / count, f"{index + 1:,} of {count:,}")
        return _stack(done)


def _stack(items: list[Arrays]) -> Arrays:
    return {name: np.stack([item[name] for item in items]) for name in items[0]}
