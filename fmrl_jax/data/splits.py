"""Keep training, validation and test rows apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fmrl_jax.data.segments import concatenate, row_episodes, take_rows
from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.errors import InputError

_TRAIN, _VALIDATION, _TEST = range(3)
_FEWEST_EPISODES = 5
_FEWEST_ROWS = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class Split:
    """Parts of a data set that share no row."""

    train: Trajectories
    """What a model is fitted to."""
    validation: Trajectories
    """What selects and calibrates it."""
    test: Trajectories | None
    """What scores it, unless no such part was asked for."""
    by: Literal["episode", "time"]
    """Whether the parts are whole episodes, or successive stretches of each episode."""


def split_trajectories(
    data: Trajectories, *, seed: int = 0, test: bool = True, min_steps: int = 1
) -> Split:
    """Split by episode (72/8/20%), or by time within each episode (70/10/20%) if there are few.

    Args:
        data: The recordings.
        seed: Chooses the episodes. A split by time does not depend on it.
        test: If false there is no test part, and validation takes about 12%.
        min_steps: In a split by time, validation grows up to 20% to hold twice this many steps.

    Returns:
        The parts.
    """
    if seed < 0:
        raise InputError(f"`seed` is {seed}. Give a whole number of 0 or more.")
    transitions = np.bincount(data.episodes, weights=np.diff(data.bounds) - 1)
    by_episode = len(transitions) >= _FEWEST_EPISODES and 2 * transitions.max() <= transitions.sum()
    roles = _by_episode(data, seed, test) if by_episode else _by_time(data, test, min_steps)
    parts = [take_rows(data, roles == role) for role in range(_TEST + test)]
    if not all(part.num_transitions for part in parts):
        raise InputError(
            f"The data is too short to split: its longest unbroken stretch has "
            f"{np.diff(data.bounds).max()} rows. It needs one episode of {_FEWEST_ROWS} rows or "
            f"more without a cut, or {_FEWEST_EPISODES} episodes of like length. Record more."
        )
    return Split(
        train=parts[_TRAIN],
        validation=parts[_VALIDATION],
        test=parts[_TEST] if test else None,
        by="episode" if by_episode else "time",
    )


def _by_episode(data: Trajectories, seed: int, test: bool) -> np.ndarray:
    count = data.num_episodes
    tested = max(1, round(0.2 * count)) if test else 0
    validated = max(1, round((0.08 if test else 0.12) * count))
    roles = np.repeat([_TRAIN, _VALIDATION, _TEST], [count - validated - tested, validated, tested])
    return np.random.default_rng(seed).permutation(roles)[row_episodes(data)]


def _by_time(data: Trajectories, test: bool, min_steps: int) -> np.ndarray:
    episodes = row_episodes(data)
    lengths = np.bincount(episodes)
    share = np.clip((2 * min_steps + 1) / lengths.max(), 0.1 if test else 0.12, 0.2)
    tested = np.floor(0.2 * lengths + 1e-6) * test
    validated = np.floor(share * lengths + 1e-6)
    remaining = np.cumsum(lengths)[episodes] - np.arange(len(episodes))
    roles = np.where(remaining <= (tested + validated)[episodes], _VALIDATION, _TRAIN)
    return np.where(remaining <= tested[episodes], _TEST, roles)


def cross_validation_folds(split: Split, folds: int) -> list[tuple[Trajectories, Trajectories]]:
    """Pairs of (train, validation) whose validation parts cover all but the test rows, once."""
    if folds < 2:
        raise InputError(f"`folds` is {folds}. Cross-validation takes 2 folds or more.")
    pool = concatenate([split.train, split.validation])
    rows = len(pool.observations)
    most = pool.num_episodes if split.by == "episode" else rows // 3
    if folds <= most:
        if split.by == "episode":
            blocks = row_episodes(pool) % folds
        else:
            blocks = np.arange(rows) * folds // rows
        pairs = [(take_rows(pool, blocks != i), take_rows(pool, blocks == i)) for i in range(folds)]
        if all(part.num_transitions for pair in pairs for part in pair):
            return pairs
    unit = f"{pool.num_episodes} episodes" if split.by == "episode" else f"{rows} rows"
    raise InputError(
        f"`folds` is {folds}, but only {unit} are left beside the test data. "
        "Ask for fewer folds, or record more."
    )


def part_edges(source: str, split: Sequence[float], rows: int) -> tuple[int, ...]:
    """The first row of each of the three parts of ``split``, and the row after the last."""
    sizes = np.asarray(split, float)
    given = f"`split` is {' '.join(f'{size:g}' for size in split)}."
    if sizes.shape != (3,) or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise InputError(f"{given} Give three sizes above zero, as rows or as shares.")
    if (sizes < 1).all():
        if sizes.sum() > 1 + 1e-9:
            raise InputError(f"{given} Give shares that add up to 1 or less.")
        # As the field does it: the two ends round down, and validation takes the rest.
        training, _, test = (sizes * rows + 1e-6).astype(int)
        used = int(sizes.sum() * rows + 1e-6)
        return 0, int(training), used - int(test), used
    if (sizes % 1).any():
        raise InputError(f"{given} Give three whole numbers of rows, or three shares below 1.")
    if sizes.sum() > rows or (sizes.sum() == 100 < rows):
        raise InputError(
            f"{given} That is {sizes.sum():,.0f} rows, and {source} has {rows:,}. For shares, "
            "write them as in 0.7 0.1 0.2."
        )
    return 0, *(int(edge) for edge in sizes.cumsum())
