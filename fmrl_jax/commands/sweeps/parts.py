"""Dividing a sweep into parts, each of which is one job with one set of compiled programs."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from fmrl_jax.commands.sweeps.algorithms import ALGORITHM, with_algorithm
from fmrl_jax.commands.sweeps.growth import Extent
from fmrl_jax.commands.sweeps.points import Point, as_terms
from fmrl_jax.errors import InputError

Traced = Collection[str] | Callable[[Point], Collection[str]]
"""The names whose values share a compiled program, which may depend on a point's algorithm."""


@dataclass(frozen=True)
class Part:
    static: tuple[tuple[str, Any], ...]
    points: Sequence[tuple[int, Point]]
    """The traced values, each with its place among the sweep's points."""
    seeds: range
    """Counted from the sweep's first."""

    def __len__(self) -> int:
        return len(self.points) * len(self.seeds)

    def places(self, seeds: int) -> list[int]:
        """Those of its runs in the whole sweep, which has so many seeds."""
        return [place * seeds + seed for place, _ in self.points for seed in self.seeds]

    def config(self, whole: Any, out: Path, **changes: Any) -> Any:
        own = {"seed": whole.seed + self.seeds[0], "seeds": len(self.seeds), "out": out}
        own["sweep"] = as_terms([point for _, point in self.points])
        alone = dict.fromkeys(("shard", "coordinator", "processes", "process_id"))
        static = dict(self.static)
        whole = with_algorithm(whole, static.pop(ALGORITHM, None))
        return replace(whole, **static, **own, **alone, **changes)


def groups(points: Sequence[Point], traced: Traced, seeds: int) -> list[Part]:
    """A part for each combination of static values."""
    found: dict[Any, list[tuple[int, Point]]] = {}
    for place, point in enumerate(points):
        names = traced(point) if callable(traced) else traced
        static = tuple(item for item in point.items() if item[0] not in names)
        rates = {name: value for name, value in point.items() if name in names}
        found.setdefault(static, []).append((place, rates))
    return [Part(static, members, range(seeds)) for static, members in found.items()]


def added(points: Sequence[Point], traced: Traced, before: Extent, after: Extent) -> list[Part]:
    """The runs that a folder gains: more seeds of the points that it had, and all of the others."""
    had, parts = set(before.places), []
    for group in groups([points[place] for place in after.places], traced, after.seeds):
        members = [(after.places[index], rates) for index, rates in group.points]
        old, new = ([x for x in members if (x[0] in had) == was] for was in (True, False))
        parts.append(Part(group.static, old, range(before.seeds, after.seeds)))
        parts.append(Part(group.static, new, group.seeds))
    return list(filter(len, parts))


def divide(parts: Sequence[Part], ways: int) -> list[Part]:
    """Each part in up to so many, since the runs of different parts differ in cost."""
    pieces = []
    for part in parts:
        stretches = _stretches(part.points, ways)
        shares = _stretches(range(ways), len(stretches))
        for points, share in zip(stretches, shares, strict=True):
            pieces += [Part(part.static, points, x) for x in _stretches(part.seeds, len(share))]
    return pieces


def owners(sizes: Sequence[int], ways: int) -> list[int]:
    """Who takes each piece of work: whoever has the least so far.

    >>> owners([3, 1, 1, 2], 2)
    [0, 1, 1, 1]
    """
    loads, chosen = [0] * ways, []
    for size in sizes:
        chosen.append(loads.index(min(loads)))
        loads[chosen[-1]] += size
    return chosen


def read_shard(text: str | None, runs: int) -> tuple[int, int]:
    """Its number from 0, and the count. An array may count from 0 or from 1, so N stands for 0."""
    if text is None:
        return 0, 1
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not found or not 0 <= int(found[1]) <= int(found[2]) > 0:
        raise InputError(f"--shard is {text!r}. Give I/N with I from 0 to N - 1, as in 3/8.")
    if int(found[2]) > runs:
        raise InputError(f"--shard {text} has more slices than the {runs:,} runs. Lower N.")
    return int(found[1]) % int(found[2]), int(found[2])


def shard_of(parts: Sequence[Part], index: int, count: int) -> list[Part]:
    pieces = divide(parts, count)
    chosen = owners([len(piece) for piece in pieces], count)
    return [piece for piece, owner in zip(pieces, chosen, strict=True) if owner == index]


def _stretches(items: Any, ways: int) -> list[Any]:
    ways = min(ways, len(items))
    return [items[a:b] for a, b in pairwise(len(items) * k // ways for k in range(ways + 1))]
