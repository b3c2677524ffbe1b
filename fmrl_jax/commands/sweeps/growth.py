"""Run folders that grow, when their command comes again with more seeds, values or steps.

New runs follow those that a folder has, so a run keeps its index for good.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from fmrl_jax.commands.sweeps.points import Point, is_file, names_of, read_points
from fmrl_jax.commands.train.config import TrainConfig
from fmrl_jax.errors import InputError
from fmrl_jax.reports.numbers import counted
from fmrl_jax.runs.files import plain, write_json
from fmrl_jax.runs.folder import CONFIG, INHERITED, RunFolder, open_folder, read_config, read_result

Item = TypeVar("Item")


@dataclass(frozen=True)
class Extent:
    """What one command asked of a folder."""

    places: list[int]
    """Its points, by their places among those of the present command."""
    seeds: int
    steps: int | None


@dataclass(frozen=True)
class Growth:
    """A folder's extents, from its first command's to the present one's."""

    extents: list[Extent]

    @property
    def order(self) -> list[int]:
        """The folder's runs, each as its place in the present command's own order.

        >>> Growth([Extent([1], 1, None), Extent([0, 1], 2, None)]).order
        [2, 0, 1, 3]
        """
        seeds = self.extents[-1].seeds
        asked = (
            place * seeds + seed
            for extent in self.extents
            for place in extent.places
            for seed in range(extent.seeds)
        )
        return list(dict.fromkeys(asked))

    @property
    def added(self) -> list[range]:
        """The indices of the runs that each command added."""
        counts = dict.fromkeys(len(extent.places) * extent.seeds for extent in self.extents)
        return [range(*ends) for ends in pairwise([0, *counts])]

    def arrange(self, runs: Sequence[Item]) -> list[Item]:
        """The runs of the present command, in the folder's order."""
        return [runs[place] for place in self.order]


@contextmanager
def open_sweep(
    config: Any, command: str, settings: dict[str, Any]
) -> Iterator[tuple[RunFolder, Growth]]:
    """Lock the folder of a job that sweeps. It may hold less than the config asks for."""
    points, out = read_points(config), None if config.out is None else Path(config.out)
    trains_on = isinstance(config, TrainConfig) and any("steps" not in x for x in points)
    growing = ("seeds", "sweep", "steps") if trains_on else ("seeds", "sweep")
    with open_folder(out, command, settings, growing) as folder:
        places = {_key(point): place for place, point in enumerate(points)}
        now = Extent(list(places.values()), config.seeds, config.steps)
        extents = [
            Extent([places.get(_key(x), -1) for x in one["points"]], one["seeds"], one["steps"])
            for one in _earlier(folder, config, points)
        ]
        if extents:
            _require_growth(folder, extents[-1], now, settings)
        elif "steps" in folder.inherited:
            extents = [replace(now, steps=folder.inherited["steps"])]
        if not extents or replace(extents[-1], places=sorted(extents[-1].places)) != now:
            extents.append(now)
        # The settings of a sweep in parts have only a digest of its points.
        if len(extents) > 1 or "divided" in settings:
            folder.growth = [
                {"points": [points[x] for x in one.places], "seeds": one.seeds, "steps": one.steps}
                for one in extents
            ]
        yield folder, Growth(extents)


def hand_down(whole: Path, part: Path, static: Point, twin: Path | None = None) -> None:
    """Let a part that has yet to begin train as the sweep's earlier ones did.

    It takes the sweep's first ``steps`` and the defaults of the release that began it. From a
    ``twin``, a part with the same static values, it also takes the defaults that a device decided.
    """
    if not (whole / CONFIG).exists() or (part / CONFIG).exists():
        return
    record = read_config(whole)
    inherited: dict[str, Any] = {"predates": "resolved" not in record}
    if twin is not None and (twin / CONFIG).exists():
        inherited["resolved"] = read_config(twin).get("resolved", {})
    if "steps" not in static:
        inherited["steps"] = record.get("growth", [record["config"]])[0]["steps"]
    part.mkdir(parents=True, exist_ok=True)
    write_json(part / INHERITED, inherited)


def describe_points(points: Sequence[Point]) -> str:
    """What the folder of a sweep in parts has as its ``sweep``."""
    names = ", ".join(names_of(points)) or "nothing"
    return f"{counted(len(points), 'point')} of {names}, {digest(points)[:16]}"


def digest(value: Any) -> str:
    return hashlib.sha256(_key(value).encode()).hexdigest()


def _key(value: Any) -> str:
    return json.dumps(plain(value), sort_keys=True)


def _earlier(folder: RunFolder, config: Any, points: list[Point]) -> list[dict[str, Any]]:
    """The extents that a folder records, or else the one that its settings stand for."""
    if folder.stored is None or folder.growth:
        return folder.growth
    stored = folder.stored["config"]
    if "divided" not in stored:
        points = read_points(replace(config, sweep=tuple(stored["sweep"])))
    elif stored["sweep"] != describe_points(points):
        points = _recovered_points(folder, config, names_of(points))
    return [{"points": points, "seeds": stored["seeds"], "steps": stored["steps"]}]


def _recovered_points(folder: RunFolder, config: Any, names: Sequence[str]) -> list[Point]:
    """Those of a sweep in parts that an earlier release made, which only its result lists."""
    assert folder.stored is not None
    stored, candidates = folder.stored["config"], []
    with suppress(InputError):
        result = read_result(folder.path, [folder.stored["command"]])
        runs = result["runs"][:: stored["seeds"]]
        candidates.append([{name: run["hparams"].get(name) for name in names} for run in runs])
        if not any(map(is_file, terms := result["config"]["sweep"])):  # A shard lacks some runs.
            candidates.append(read_points(replace(config, sweep=tuple(terms))))
    for points in candidates:
        if stored["sweep"].endswith(digest(points)[:16]):
            return points
    raise InputError(
        f"{folder.path} holds a run with another configuration: its sweep is {stored['sweep']!r}. "
        "To add values, first finish it with its own command. Or give `out` a new folder."
    )


def _require_growth(
    folder: RunFolder, before: Extent, now: Extent, settings: Mapping[str, Any]
) -> None:
    # Only the job knows the default of steps that were left unset, and checks it.
    fewer_steps = before.steps is not None and (now.steps or 0) < before.steps
    shrunk = {"seeds": now.seeds < before.seeds, "sweep": -1 in before.places, "steps": fewer_steps}
    if name := next(filter(shrunk.get, shrunk), None):
        raise folder.refusal(name, settings[name], "A folder may only grow, and keeps all it has. ")
