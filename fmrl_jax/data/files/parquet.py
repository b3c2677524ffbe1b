"""Parquet files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data.files.cells import connect, parse_numbers
from fmrl_jax.data.files.decimal_marks import settle_marks
from fmrl_jax.data.files.sql import fetch_texts, file_pattern, refusing_damage
from fmrl_jax.data.files.tables import Table, fold
from fmrl_jax.data.limits import check_size
from fmrl_jax.errors import InputError

SUFFIXES = (".parquet", ".pq")
_RELATION = "read_parquet(?, hive_partitioning = false, union_by_name = true)"
_NUMBER = r"\w*(?:INT|INTEGER|FLOAT|DOUBLE)|DECIMAL\(.*?\)"
_LISTS = re.compile(rf"(?:{_NUMBER}|BOOLEAN)((?:\[\d*\]){{1,2}})")
_VECTOR_NAME = re.compile(r"(observations?|obs|states?|actions?|acts?)([._].+)?")
_ENTRY = re.compile(r"(.+)_\d+")


def read_parquet(path: Path, wanted: Sequence[str] = (), files: Sequence[Path] = ()) -> Table:
    """Read all columns of a file, or of some ``files`` in turn, which messages call ``path``.

    Those of text are parsed as the cells of a CSV file are. One of lists becomes NAME_0, NAME_1
    and so on, if it is ``wanted`` or is named like an observation or an action.
    """
    parameters: list[Any] = [[file_pattern(file) for file in files or [path]]]
    names, values = list[str](), list[np.ndarray]()
    kinds, origins = list[np.ndarray | None](), list[int | None]()
    with connect() as connection:
        columns = connection.execute(f"DESCRIBE FROM {_RELATION}", parameters).fetchall()
        relation = f"{_RELATION} AS file({', '.join(f'c{i}' for i in range(len(columns)))})"

        def select(expression: str) -> np.ndarray:
            query = f"SELECT {expression} AS x FROM {relation}"
            return connection.execute(query, parameters).fetchnumpy()["x"]

        if not (rows := int(select("count(*)")[0])):
            raise InputError(f"{path} has no rows. Give a file with data in it.")
        check_size(str(path), rows, len(columns))
        for index, (name, kind, *_) in enumerate(columns):
            # pandas saves an unnamed index under this name.
            name, cell = "" if name.startswith("__index_level_") else name.strip(), f"c{index}"
            if (lists := _LISTS.fullmatch(kind)) and _is_vector(name, wanted):
                cell = f"flatten({cell})" if lists[1].count("[") > 1 else cell
                width = _width(path, name, select(f"coalesce(len({cell}), 0)"))
                check_size(str(path), rows, len(names) + width)
                entries = f"unnest(list_resize(coalesce({cell}::DOUBLE[], []), {width}))"
                values += list(select(f"coalesce({entries}, 'nan')").reshape(rows, width).T)
                names += [f"{name}_{entry}" for entry in range(width)]
                kinds, origins = kinds + [None] * width, origins + [None] * width
                continue
            if re.fullmatch(_NUMBER, kind):
                numbers, cells = select(f"coalesce({cell}::DOUBLE, 'nan')"), None
            else:
                numbers, cells = parse_numbers(fetch_texts(relation, parameters, _text(cell, kind)))
            names, values, kinds = [*names, name], [*values, numbers], [*kinds, cells]
            origins.append(index)

    def read_texts(place: int) -> list[str]:
        if (index := origins[place]) is None:
            return values[place].astype(str).tolist()
        return fetch_texts(relation, parameters, _text(f"c{index}", columns[index][1]))

    return Table(
        source=str(path),
        names=tuple(names),
        values=values,
        kinds=kinds,
        read_texts=read_texts,
        name_row=lambda row: f"row {row + 1}",
        notes=settle_marks(str(path), names, values, kinds),
    )


def vectors_of(table: Table) -> dict[str, tuple[str, ...]]:
    """The columns NAME_0, NAME_1 and so on, under each NAME that is no column itself."""
    vectors: dict[str, tuple[str, ...]] = {}
    for name in table.names:
        if (entry := _ENTRY.fullmatch(name)) and entry[1] not in table.names:
            vectors[entry[1]] = (*vectors.get(entry[1], ()), name)
    return vectors


def has_episode_rows(path: Path) -> bool:
    """Whether each row is a whole episode, as in the data sets that ``imitation`` publishes."""
    with refusing_damage(path), connect() as connection:
        described = connection.execute(f"DESCRIBE FROM {_RELATION}", [file_pattern(path)])
        depths = {name: kind.count("[]") for name, kind, *_ in described.fetchall()}
    rewards = depths.get("rews") or depths.get("rewards") or depths.get("infos")
    return bool(rewards and (depths.get("obs") or depths.get("observations")))


def _is_vector(name: str, wanted: Sequence[str]) -> bool:
    stems = {_ENTRY.sub(r"\1", fold(other)) for other in wanted} | set(map(fold, wanted))
    return fold(name) in stems or bool(_VECTOR_NAME.fullmatch(fold(name)))


def _width(path: Path, name: str, lengths: np.ndarray) -> int:
    """The one length of a column's lists. An empty list is a row of missing values."""
    width = int(lengths[(lengths > 0).argmax()])
    if (other := (lengths > 0) & (lengths != width)).any():
        raise InputError(
            f"{path}, row {other.argmax() + 1}, column '{name}': the list has "
            f"{lengths[other][0]} values, and those before it {width}. Give each row the same."
        )
    return width


def _text(cell: str, kind: str) -> str:
    """The bytes of a picture are never read."""
    return "'(bytes)'" if kind.startswith("STRUCT") and "BLOB" in kind else f"{cell}::VARCHAR"
