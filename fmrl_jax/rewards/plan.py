"""What is made of a table, and what is refused, before any policy trains."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fmrl_jax.backend.default_sizes import scaled_batch
from fmrl_jax.backend.memory import Demand, check_memory
from fmrl_jax.data.files.tables import Table, fold, listed
from fmrl_jax.data.series_windows import PARTS
from fmrl_jax.data.splits import part_edges
from fmrl_jax.errors import InputError
from fmrl_jax.rewards.learner import Rows
from fmrl_jax.rewards.policies import TableModel
from fmrl_jax.rewards.settings import BATCH_SIZE, RewardSettings
from fmrl_jax.runs.runner import Training
from fmrl_jax.transforms.features import WORDS, Features, cells_of
from fmrl_jax.transforms.scaling import Scaler

FEW_CLASSES, MOST_CLASSES, MOST_TARGETS = 20, 256, 256
FEWEST_ROWS, RARE, REPEATS = 2, 10, 3


@dataclass(frozen=True)
class Plan:
    """A table that is encoded and split."""

    settings: RewardSettings
    """With each ``auto`` decided."""
    template: TableModel
    """The model without its policy."""
    parts: dict[str, Rows]
    """The training, validation and test rows."""
    unlabelled: int
    """How many rows were left out, because they lack a target."""
    notes: list[str]
    warnings: list[str]
    demand: Demand

    def models(self, training: Training) -> list[TableModel | None]:
        """Each run's model, or None if it diverged."""
        return [
            self.template.replace(policy=policy) if status == "finished" else None
            for (policy, _), status in zip(training.models, training.statuses, strict=True)
        ]


def make_plan(settings: RewardSettings, table: Table, runs: int) -> Plan:
    """``runs`` is how many will train side by side."""
    settings = replace(settings, batch_size=settings.batch_size or default_batch_size(table))
    targets, names, notes = _roles(settings, table)
    classifies = _classifies(settings, table, targets)
    _check_estimator(settings, classifies)
    classes: tuple[str, ...] = ()
    if classifies:
        classes, values = _labels(table, targets[0])
        kept = np.flatnonzero(values >= 0)
    else:
        values = np.column_stack([table.numbers(name) for name in targets]).astype(float)
        kept = np.flatnonzero(np.isfinite(values).all(axis=1))
    if unlabelled := len(table) - len(kept):
        notes.append(f"Left out {unlabelled:,} row(s) of {table.source} that lack a target.")
    rows = _split(settings, table.source, kept, values[kept] if classifies else 0 * kept)
    features, scaler, warnings = Features.fit(table, names, rows["training"]), None, []
    if not features.columns:
        raise InputError(f"{table.source} has no column to predict from. Add some, or drop fewer.")
    if unused := [name for name in names if name not in {one.name for one in features.columns}]:
        notes.append(f"Left out, as constant or as text that hardly repeats: {listed(unused)}.")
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
            raise InputError(f"No target of {table.source} ever changes. Check `target`.")
        if constant := list(np.array(targets)[~varying]):
            notes.append(f"Constant, so kept so and not scored: {listed(constant)}.")
        values = scaler.transform(values)[:, varying]
    sizes = features.size, len(classes or targets), len(table), len(rows["validation"])
    demand = _check_memory(settings, *sizes, runs)
    inputs = features.encode(table)
    parts = {name: Rows(inputs[chosen], values[chosen]) for name, chosen in rows.items()}
    template = TableModel(targets, classes, features, scaler, None)  # type: ignore[arg-type]
    return Plan(
        _decided(settings, classifies), template, parts, unlabelled, notes, warnings, demand
    )


def default_batch_size(table: Table) -> int:
    """A small table keeps a small batch on any device, whose noise guards against overfitting."""
    return scaled_batch(BATCH_SIZE, most=len(table) / 16)


def _decided(settings: RewardSettings, classifies: bool) -> RewardSettings:
    chosen: dict[str, Any] = {"problem": "regression", "covariance": "full", "spread": "residuals"}
    if classifies:
        chosen = {"problem": "classification", "covariance": "isotropic", "spread": "targets"}
    return replace(settings, **{k: x for k, x in chosen.items() if getattr(settings, k) == "auto"})


def _check_estimator(settings: RewardSettings, classifies: bool) -> None:
    if settings.method == "implicit" and settings.estimator == "reinforce":
        raise InputError(
            "The Hessian of REINFORCE is not the objective's, so implicit cannot use it. Choose "
            '`estimator="exact"` or reparameterised.'
        )
    if settings.estimator == "reparameterised" and classifies:
        raise InputError(
            'A class cannot be reparameterised. Choose `estimator="exact"` or reinforce.'
        )


def _check_memory(
    settings: RewardSettings, inputs: int, outputs: int, rows: int, validation_rows: int, runs: int
) -> Demand:
    widths = [inputs, *settings.hidden]
    weights = np.dot(widths, [*settings.hidden, 2 * outputs]) + outputs**2
    batch = max(16 * (settings.batch_size or 0), validation_rows) * (sum(widths) + 8 * outputs)
    return check_memory(
        "fewer runs or columns, or a smaller `hidden` or `batch_size`",
        shared=12 * rows * inputs,
        runs=runs,
        working=4 * (6 * weights + batch + outputs**3),
        kept=4 * 6 * weights,
    )


def _roles(settings: RewardSettings, table: Table) -> tuple[tuple[str, ...], list[str], list[str]]:
    if not settings.target:
        raise InputError(
            f"Name what to predict with `target`. {table.source} has: {listed(table.names)}."
        )
    targets, dropped = (
        tuple(map(table.find, (names,) if isinstance(names, str) else names))
        for names in (settings.target, settings.drop)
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
    notes = [*table.notes, *[f"Left out {listed(ids)}, which only names the rows."] * bool(ids)]
    return targets, [name for name in names if name not in ids], notes


def _classifies(settings: RewardSettings, table: Table, targets: tuple[str, ...]) -> bool:
    if settings.problem == "classification" and len(targets) > 1:
        raise InputError("Classification takes one `target`. Run it once for each.")
    if settings.problem != "auto" or len(targets) > 1:
        return settings.problem == "classification"
    name, numeric = targets[0], table.is_numeric(targets[0])
    cells = [cell for cell in cells_of(table, name, numeric) if cell is not None]
    known = set(cells)
    repeats = REPEATS * len(known) <= len(cells)
    if not numeric and not repeats:
        raise InputError(
            f"{table.source}: column '{name}' has {len(known):,} different texts in {len(cells):,} "
            'rows. Write amounts as plain numbers, or give `problem="classification"`.'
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
            f"classification needs 2 to {MOST_CLASSES}. Check `target` and `problem`."
        )
    spellings: dict[Any, str] = {}
    for (cell, text), _ in Counter(zip(cells, table.texts(name, WORDS), strict=True)).most_common():
        spellings.setdefault(cell, text.replace(",", ".") if numeric else text)
    places = {cell: place for place, cell in enumerate(known)}
    return tuple(map(spellings.__getitem__, known)), np.array([places.get(x, -1) for x in cells])


def _split(
    settings: RewardSettings, source: str, rows: np.ndarray, labels: np.ndarray
) -> dict[str, np.ndarray]:
    """Each class is spread evenly over the parts, and its first row trains."""
    edges = part_edges(source, settings.split, len(rows))
    if np.diff(edges).min() < FEWEST_ROWS:
        raise InputError(
            f"{source} has {len(rows):,} row(s) with a target, and each part of the split needs "
            f"{FEWEST_ROWS}. Give 20 rows at the very least, or another `split`."
        )
    random, places = np.random.default_rng(settings.data_seed), np.zeros(len(rows))
    for label in np.unique(labels):
        count = np.sum(labels == label)
        places[labels == label] = random.permutation(count) / count
    parts = np.split(rows[np.argsort(places, kind="stable")], edges[1:])
    return dict(zip(PARTS, parts, strict=False))
