"""Published learning curves, to lay over those of a report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data.files.sources import open_table
from fmrl_jax.data.files.tables import Table, fold, listed
from fmrl_jax.errors import InputError

_COLUMNS = {
    "step": ("step", "steps", "env_step", "env_steps"),
    "return": ("return", "returns", "reward", "episode_reward", "score"),
    "name": ("name", "agent", "method", "algorithm"),
    "task": ("task", "env", "environment"),
}


def read_published(
    files: Sequence[str], tasks: Sequence[str]
) -> tuple[list[dict[str, Any]], list[str]]:
    """A curve for each name and each of the report's ``tasks`` in the files, and warnings.

    Rows of one step, such as seeds, are averaged. A file without names is named after itself.
    """
    curves, warnings = [], []
    for file in files:
        table = open_table(file)
        steps, returns = (table.numbers(_column(table, role, True)) for role in ("step", "return"))
        names, places = (_texts(table, role) for role in ("name", "task"))
        if places is None and len(tasks) > 1:
            raise InputError(f"The runs are on several tasks. Give {file} a column named task.")
        names = np.full(len(table), Path(file).stem) if names is None else names
        found = []
        for task in tasks:
            kept = np.isfinite(steps) & np.isfinite(returns)
            kept &= True if places is None else np.array([_same(x, task) for x in places])
            for name in dict.fromkeys(names[kept].tolist()):
                rows = kept & (names == name)
                at, groups = np.unique(steps[rows], return_inverse=True)
                means = np.bincount(groups, returns[rows]) / np.bincount(groups)
                found.append({"name": name, "task": task, "steps": at, "values": means})
        if not found:
            warnings.append(f"{file} has no figure for {listed(tasks)}.")
        curves += found
    return curves, warnings


def _column(table: Table, role: str, needed: bool = False) -> str:
    found = [name for name in table.names if fold(name).replace(" ", "_") in _COLUMNS[role]]
    if len(found) > 1 or (needed and not found):
        raise InputError(
            f"{table.source} has the columns {listed(table.names)}. Give it exactly one of "
            f"{', '.join(_COLUMNS[role])}."
        )
    return found[0] if found else ""


def _texts(table: Table, role: str) -> np.ndarray | None:
    return np.array(table.texts(name)) if (name := _column(table, role)) else None


def _same(published: str, task: str) -> bool:
    """Whether they name one task, apart from its family, its settings, case and punctuation.

    >>> _same("Walker Walk", "dmc:walker-walk (noise 0.02)"), _same("walker", "dmc:walker-walk")
    (True, False)
    """
    bare = (name.partition(" (")[0].rpartition(":")[2] for name in (published, task))
    return len({"".join(filter(str.isalnum, name.lower())) for name in bare}) == 1
