"""What ``reward`` makes of a table, and refuses, before it trains."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from fmrl_jax.backend.memory import Demand, check_memory
from fmrl_jax.commands.reward.config import RewardConfig
from fmrl_jax.data.files.tables import Table, fold, listed
from fmrl_jax.data.series_windows import PARTS
from fmrl_jax.data.splits import part_edges
from fmrl_jax.errors import InputError
from fmrl_jax.rewards.learner import Rows
from fmrl_jax.rewards.policies import TableModel
from fmrl_jax.transforms.features import WORDS, Features, cells_of
from fmrl_jax.transforms.scaling import Scaler

FEW_CLASSES, MOST_CLASSES, MOST_TARGETS = 20, 256, 256
FEWEST_ROWS, RARE, REPEATS = 2, 10, 3


@dataclass(frozen=True)
class Plan:
    blank: TableModel
    """All but the policy."""
    parts: dict[str, Rows]
    unlabelled: int
    notes: list[str]
    warnings: list[str]
    demand: Demand


def make_plan(config: RewardConfig, table: Table, runs: int) -> Plan:
    targets, names, notes = _roles(config, table)
    classifies = _classifies(config, table, targets)
    if config.estimator == "reparameterised" and classifies:
        raise InputError(
            "A class cannot be reparameterised. Choose --estimator exact or reinforce."
        )
    classes: tuple[str, ...] = ()
    if classifies:
        classes, values = _labels(table, targets[0])
        kept = np.flatnonzero(values >= 0)
    else:
        values = np.column_stack([table.numbers(name) for name in targets]).astype(float)
        kept = np.flatnonzero(np.isfinite(values).all(axis=1))
    if unlabelled := len(table) - len(kept):
        notes.append(f"Left out {unlabelled:,} row(s) of {table.source} that lack a target.")
    rows = _split(config, table.source, kept, values[kept] if classifies else 0 * kept)
    features, scaler, warnings = Features.fit(table, names, rows["training"]), None, []
    if not features.columns:
        raise InputError(f"{table.source} has no column to predict from. Add some, or drop fewer.")
    if idle := [name for name in names if name not in {one.name for one in features.columns}]:
        notes.append(f"Left out, as constant or as text that hardly repeats: {listed(idle)}.")
    if mixed := [x.name for x in features.columns if x.numeric and table.holds_text(x.name)]:
        warnings.append(f"Words among the numbers of {listed(mixed)} count as categories.")
    if classifies:
        counts = np.bincount(values[rows["training"]], minlength=len(classes))
        if rare := [name for name, count in zip(classes, counts, strict=True) if count < RARE]:
            warnings.append(
                f"Too few training rows to learn from, under {RARE}: class {listed(rare)}."
            )
    else:
        scaler = Scaler.fit(values[rows["training"]])
        if not (varying := np.asarray(scaler.scale) > 0).any():
            raise InputError(f"No target of {table.source} ever changes. Check --target.")
        if constant := list(np.array(targets)[~varying]):
            notes.append(f"Constant, so kept so and not scored: {listed(constant)}.")
        values = scaler.transform(values)[:, varying]
    size, widths = len(classes or targets), [features.size, *config.hidden]
    weights = np.dot(widths, [*config.hidden, 2 * size]) + size**2
    batch = max(16 * config.batch_size, len(rows["validation"])) * (sum(widths) + 8 * size)
    demand = check_memory(
        "fewer runs or columns, or a smaller --hidden or --batch-size",
        shared=12 * len(table) * features.size,
        runs=runs,
        working=4 * (6 * weights + batch + size**3),
        kept=4 * 6 * weights,
    )
    inputs = features.encode(table)
    parts = {name: Rows(inputs[chosen], values[chosen]) for name, chosen in rows.items()}
    blank = TableModel(targets, classes, features, scaler, None)  # type: ignore[arg-type]
    return Plan(blank, parts, unlabelled, notes, warnings, demand)


def _roles(config: RewardConfig, table: Table) -> tuple[tuple[str, ...], list[str], list[str]]:
    if not config.target:
        raise InputError(
            f"Name what to predict with --target. {table.source} has: {listed(table.names)}."
        )
    targets, dropped = (
        tuple(map(table.find, (names,) if isinstance(names, str) else names))
        for names in (config.target, config.drop)
    )
    if twice := [name for name in targets if name in dropped or targets.count(name) > 1]:
        raise InputError(f"{table.source}: column '{twice[0]}' is named twice. Give it one role.")
    if len(targets) > MOST_TARGETS:
        raise InputError(f"There are {len(targets):,} targets; the limit is {MOST_TARGETS}.")
    names = [name for name in table.names if name and name not in (*targets, *dropped)]
    ids = [
        name
        for name in names
        if fold(name) in ("id", "index") and len(np.unique(table.labels(name))) == len(table)
    ]
    notes = [f"Left out {listed(ids)}, which only names the rows."] * bool(ids)
    return targets, [name for name in names if name not in ids], notes


def _classifies(config: RewardConfig, table: Table, targets: tuple[str, ...]) -> bool:
    if config.problem == "classification" and len(targets) > 1:
        raise InputError("Classification takes one --target. Run it once for each.")
    if config.problem != "auto" or len(targets) > 1:
        return config.problem == "classification"
    name, numeric = targets[0], table.is_numeric(targets[0])
    cells = [cell for cell in cells_of(table, name, numeric) if cell is not None]
    known = set(cells)
    repeats = REPEATS * len(known) <= len(cells)
    if not numeric and not repeats:
        raise InputError(
            f"{table.source}: column '{name}' has {len(known):,} different texts in {len(cells):,} "
            "rows. Write amounts as plain numbers, or give --problem classification."
        )
    # Grades such as 1, 2 and X are classes too.
    whole = all(isinstance(cell, str) or not cell % 1 for cell in known)
    return not numeric or (repeats and whole and len(known) <= FEW_CLASSES)


def _labels(table: Table, name: str) -> tuple[tuple[str, ...], np.ndarray]:
    """The classes, each as it is most often spelled, and each row's place among them or -1."""
    numeric = not table.holds_text(name)
    cells = cells_of(table, name, numeric)
    known = sorted(set(cells) - {None})
    if not 2 <= len(known) <= MOST_CLASSES:
        raise InputError(
            f"{table.source}: column '{name}' has {len(known):,} different value(s), and "
            f"classification needs 2 to {MOST_CLASSES}. Check --target and --problem."
        )
    spellings: dict[Any, str] = {}
    for (cell, text), _ in Counter(zip(cells, table.texts(name, WORDS), strict=True)).most_common():
        spellings.setdefault(cell, text.replace(",", ".") if numeric else text)
    places = {cell: place for place, cell in enumerate(known)}
    return tuple(map(spellings.__getitem__, known)), np.array([places.get(x, -1) for x in cells])


def _split(
    config: RewardConfig, source: str, rows: np.ndarray, labels: np.ndarray
) -> dict[str, np.ndarray]:
    """Each class is spread evenly over the parts, and its first row trains."""
    edges = part_edges(source, config.split, len(rows))
    if np.diff(edges).min() < FEWEST_ROWS:
        raise InputError(
            f"{source} has {len(rows):,} row(s) with a target, and each part of the split needs "
            f"{FEWEST_ROWS}. Give 20 rows at the very least, or another --split."
        )
    random, places = np.random.default_rng(config.data_seed), np.zeros(len(rows))
    for label in np.unique(labels):
        count = np.sum(labels == label)
        places[labels == label] = random.permutation(count) / count
    parts = np.split(rows[np.argsort(places, kind="stable")], edges[1:])
    return dict(zip(PARTS, parts, strict=False))
