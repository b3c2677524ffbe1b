"""The points of a sweep: the grid of its terms, or what a TOML file states."""

import itertools
import math
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.commands.sweeps.values import Setting
from fmrl_jax.errors import InputError
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.settings import MAX_RUNS

Point = dict[str, Any]
"""A value for each swept name."""


def read_points(config: Any) -> list[Point]:
    """All of them, with the last term changing fastest. Without a sweep there is one, and empty.

    >>> from fmrl_jax.jobs import FitConfig
    >>> read_points(FitConfig(sweep=("hidden=8,16x16", "beta:learning-rate=0.5:1e-2")))[1]
    {'hidden': (16, 16), 'beta': 0.5, 'learning_rate': 0.01}
    """
    axes: list[list[Point]] = []
    for term in map(str, config.sweep):
        axes += (
            _from_file(type(config), term) if is_file(term) else [_from_term(type(config), term)]
        )
    names = [name for axis in axes for name in axis[0]]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"--sweep names {twice} twice. Give its values in one list.")
    for axis in axes:
        if len(_distinct(axis)) < len(axis):
            raise InputError(
                f"--sweep repeats a value of {', '.join(axis[0])}. Give each once, and several "
                "layers as 64x64."
            )
    _check_count(config.seeds * math.prod(map(len, axes)))
    return [
        {name: value for part in parts for name, value in part.items()}
        for parts in itertools.product(*axes)
    ]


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


def _from_term(config: type, term: str) -> list[Point]:
    names, _, rows = term.partition("=")
    settings = [Setting.of(config, name) for name in names.split(":")]
    if len(set(settings)) < len(settings):
        raise InputError(f"--sweep {names} names a setting twice. Name it once.")
    points = []
    for row in rows.split(","):
        values = row.split(":", len(settings) - 1)
        if len(values) < len(settings):
            raise InputError(f"--sweep {names} has {row!r}. Give each name a value, joined by ':'.")
        points.append({one.name: one.read(x) for one, x in zip(settings, values, strict=True)})
    return points


def _from_file(config: type, name: str) -> list[list[Point]]:
    try:
        tables = tomllib.loads(Path(name).read_text("utf-8-sig"))
        if not tables or any(
            key not in ("grid", "random") or not isinstance(table, dict)
            for key, table in tables.items()
        ):
            raise InputError("Put each setting under [grid] or [random].")
        axes = []
        for typed, values in tables.get("grid", {}).items():
            setting = Setting.of(config, typed)
            axes.append([{setting.name: value} for value in _choices(setting, values)])
        return axes + ([_drawn(config, tables["random"])] if "random" in tables else [])
    except OSError as error:
        raise InputError(f"{name} cannot be read ({error.strerror}). Check --sweep.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{name} is not TOML in UTF-8: {error}. Correct it.") from error
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _choices(setting: Setting, values: Any) -> list[Any]:
    if values == []:
        raise InputError(f"{setting.name} has no values. Give some, or leave it out.")
    return [setting.read(value) for value in (values if isinstance(values, list) else [values])]


def _drawn(config: type, table: dict[str, Any]) -> list[Point]:
    """More trials begin with those of fewer, and a name's draws depend on no other name."""
    trials, seed = table.pop("trials", None), table.pop("seed", 0)
    if not (table and type(trials) is type(seed) is int and trials > 0 and seed >= 0):
        raise InputError("[random] needs a count, as in trials = 32, and the settings to draw.")
    _check_count(trials)
    columns = {}
    for typed, values in table.items():
        if (setting := Setting.of(config, typed)).name in columns:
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
