"""The points of a sweep: the grid of its terms, or what a TOML file states."""

import itertools
import math
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.commands.sweeps.algorithms import ALGORITHM, refuse_unused, settings_of, sweepable
from fmrl_jax.commands.sweeps.values import Setting
from fmrl_jax.commands.train.config import ALGORITHMS
from fmrl_jax.errors import InputError
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.settings import MAX_RUNS, refuse_unknown

Point = dict[str, Any]
"""A value for each swept name that its algorithm has."""
Axis = list[Point]
"""The values of one term."""
_TABLES = {"grid", "random"}


def read_points(config: Any) -> list[Point]:
    """All of them, with the last term changing fastest. Without a sweep there is one, and empty.

    >>> from fmrl_jax.jobs import FitConfig
    >>> read_points(FitConfig(sweep=("hidden=8,16x16", "beta:learning-rate=0.5:1e-2")))[1]
    {'hidden': (16, 16), 'beta': 0.5, 'learning_rate': 0.01}
    """
    kinds, axes, own = sweepable(config), list[Axis](), dict[str, Axis]()
    for term in map(str, config.sweep):
        found, tables = (
            _from_file(kinds, term) if is_file(term) else ([_from_term(kinds, term)], {})
        )
        if twice := own.keys() & tables:
            raise InputError(f"--sweep has [algorithms.{min(twice)}] twice. Give it once.")
        axes, own = axes + found, own | tables
    if own and not any(ALGORITHM in axis[0] for axis in axes):
        axes.insert(0, [{ALGORITHM: name} for name in own])
    points = _crossed(axes, config.seeds)
    return _by_algorithm(config, points, own) if len(kinds) > 1 else points


def names_of(points: Sequence[Point]) -> list[str]:
    return list(dict.fromkeys(name for point in points for name in point))


def plan_grid(config: Any, hparams: Mapping[str, Any], traced: Collection[str]) -> list[Run]:
    """The runs of a sweep that has only traced names, on top of ``hparams``."""
    points = read_points(config)
    if idle := [name for name in points[0] if name not in traced]:
        raise InputError(f"--sweep cannot vary {idle[0]}, which does not apply here. Leave it out.")
    seeds = range(config.seed, config.seed + config.seeds)
    return [Run(seed, {**hparams, **point}) for point in points for seed in seeds]


def is_file(term: Any) -> bool:
    return str(term).lower().endswith(".toml")


def as_terms(points: Sequence[Point]) -> tuple[str, ...]:
    """What ``read_points`` reads as these points of numbers."""
    rows = ",".join(":".join(map(repr, point.values())) for point in points)
    return (f"{':'.join(points[0])}={rows}",) if points[0] else ()


def _from_term(kinds: Sequence[type], term: str) -> Axis:
    names, _, rows = term.partition("=")
    settings = [Setting.of(kinds, name) for name in names.split(":")]
    if len(set(settings)) < len(settings):
        raise InputError(f"--sweep {names} names a setting twice. Name it once.")
    points = []
    for row in rows.split(","):
        values = row.split(":", len(settings) - 1)
        if len(values) < len(settings):
            raise InputError(f"--sweep {names} has {row!r}. Give each name a value, joined by ':'.")
        points.append({one.name: one.read(x) for one, x in zip(settings, values, strict=True)})
    return points


def _from_file(kinds: Sequence[type], name: str) -> tuple[list[Axis], dict[str, Axis]]:
    """The axes that all algorithms share, and the points of each that has a table."""
    try:
        tables = tomllib.loads(Path(name).read_text("utf-8-sig"))
        allowed = _TABLES | {"algorithms"} if len(kinds) > 1 else _TABLES
        if not (tables and tables.keys() <= allowed and _are_tables(tables)):
            more = ", or under [algorithms.NAME]" * (len(kinds) > 1)
            raise InputError(f"Put each setting under [grid] or [random]{more}.")
        if not _are_tables(own := tables.get("algorithms", {})):
            raise InputError("Give each algorithm a table, as in [algorithms.sac].")
        refuse_unknown("algorithm", own, ALGORITHMS)
        shared = _axes(kinds, tables.get("grid", {}), tables.get("random"))
        return shared, {algorithm: _own_points(algorithm, own[algorithm]) for algorithm in own}
    except OSError as error:
        raise InputError(f"{name} cannot be read ({error.strerror}). Check --sweep.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{name} is not TOML in UTF-8: {error}. Correct it.") from error
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _are_tables(tables: dict[str, Any]) -> bool:
    return all(isinstance(table, dict) for table in tables.values())


def _axes(kinds: Sequence[type], grid: dict[str, Any], random: dict[str, Any] | None) -> list[Axis]:
    axes = []
    for typed, values in grid.items():
        setting = Setting.of(kinds, typed)
        axes.append([{setting.name: value} for value in _choices(setting, values)])
    return axes if random is None else [*axes, _drawn(kinds, random)]


def _own_points(algorithm: str, table: dict[str, Any]) -> Axis:
    """An algorithm's table is a grid, and may hold a random search."""
    random = table.pop("random") if isinstance(table.get("random"), dict) else None
    try:
        return _crossed(_axes([ALGORITHMS[algorithm]], table, random), 1)
    except InputError as error:
        raise InputError(f"in [algorithms.{algorithm}], {error}") from None


def _crossed(axes: Sequence[Axis], seeds: int) -> list[Point]:
    names = [name for axis in axes for name in axis[0]]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"--sweep names {twice} twice. Give its values in one list.")
    for axis in axes:
        if len(_distinct(axis)) < len(axis):
            raise InputError(
                f"--sweep repeats a value of {', '.join(axis[0])}. Give each once, and several "
                "layers as 64x64."
            )
    _check_count(seeds * math.prod(map(len, axes)))
    return [
        {name: value for part in parts for name, value in part.items()}
        for parts in itertools.product(*axes)
    ]


def _by_algorithm(config: Any, points: list[Point], own: Mapping[str, Axis]) -> list[Point]:
    """Each algorithm keeps the shared settings that it has, and its own take their place."""
    listed = dict.fromkeys(point.get(ALGORITHM, ALGORITHMS.name_of(config)) for point in points)
    refuse_unused(config, points[0], listed)
    if unlisted := own.keys() - listed:
        raise InputError(f"--sweep has a table for {min(unlisted)}. Add it to the algorithms.")
    if ALGORITHM not in points[0]:
        return points
    tables = {name: own.get(name, [{}]) for name in listed}
    kept = {name: {ALGORITHM} | settings_of(name) - tables[name][0].keys() for name in listed}
    shared = _distinct([{k: v for k, v in x.items() if k in kept[x[ALGORITHM]]} for x in points])
    _check_count(config.seeds * sum(len(tables[point[ALGORITHM]]) for point in shared))
    return [point | more for point in shared for more in tables[point[ALGORITHM]]]


def _choices(setting: Setting, values: Any) -> list[Any]:
    if values == []:
        raise InputError(f"{setting.name} has no values. Give some, or leave it out.")
    return [setting.read(value) for value in (values if isinstance(values, list) else [values])]


def _drawn(kinds: Sequence[type], table: dict[str, Any]) -> Axis:
    """More trials begin with those of fewer, and a name's draws depend on no other name."""
    trials, seed = table.pop("trials", None), table.pop("seed", 0)
    if not (table and type(trials) is type(seed) is int and trials > 0 and seed >= 0):
        raise InputError("[random] needs a count, as in trials = 32, and the settings to draw.")
    _check_count(trials)
    columns = {}
    for typed, values in table.items():
        if (setting := Setting.of(kinds, typed)).name in columns:
            raise InputError(f"[random] names {setting.name} twice. Name it once.")
        shares = np.random.default_rng([seed, *setting.name.encode()]).random(trials)
        if isinstance(values, dict):
            columns[setting.name] = list(map(setting.read, _within(setting, values, shares)))
        else:
            choices = _choices(setting, values)
            columns[setting.name] = [choices[int(share * len(choices))] for share in shares]
    rows = zip(*columns.values(), strict=True)
    return _distinct([dict(zip(columns, row, strict=True)) for row in rows])


def _distinct(points: list[Point]) -> list[Point]:
    """A repeated run would pass for another seed, and narrow the intervals."""
    return list({tuple(point.values()): point for point in points}.values())


def _within(setting: Setting, span: dict[str, Any], shares: np.ndarray) -> list[float]:
    low, high, log = span.get("low"), span.get("high"), span.get("log", False)
    if (
        span.keys() - {"low", "high", "log"}
        or setting.kind not in (int, float)
        or not (isinstance(low, int | float) and isinstance(high, int | float))
        or not isinstance(log, bool)
        or not (0 if log else -math.inf) < low <= high < math.inf
    ):
        raise InputError(
            f"{setting.name} is no range. Give a list, or for numbers "
            "{low = 1e-4, high = 1e-2, log = true}, where a log range lies above 0."
        )
    setting.read(low), setting.read(high)
    top = high + (setting.kind is int)
    drawn = low * (top / low) ** shares if log else low + (top - low) * shares
    # Short numbers read well in a table, and are the same on every machine.
    rounded = np.floor(drawn) if setting.kind is int else [float(f"{x:.4g}") for x in drawn]
    return np.clip(rounded, low, high).tolist()


def _check_count(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"That makes {runs:,} runs; the limit is {MAX_RUNS:,}. Ask for fewer.")
