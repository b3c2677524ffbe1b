"""Parquet files."""

from pathlib import Path

import numpy as np

from fmrl_jax.data.files.cells import connect, parse_numbers
from fmrl_jax.data.files.decimal_marks import settle_marks
from fmrl_jax.data.files.sql import fetch_texts, file_pattern
from fmrl_jax.data.files.tables import Table
from fmrl_jax.data.limits import check_size
from fmrl_jax.errors import InputError

SUFFIXES = (".parquet", ".pq")


def read_parquet(path: Path) -> Table:
    """Read all columns. Those of text are parsed as the cells of a CSV file are."""
    relation, parameters = "read_parquet(?, hive_partitioning = false)", [file_pattern(path)]
    with connect() as connection:
        columns = connection.execute(f"DESCRIBE FROM {relation}", parameters).fetchall()
        ((rows,),) = connection.execute(f"SELECT count(*) FROM {relation}", parameters).fetchall()
        if not rows:
            raise InputError(f"{path} has no rows. Give a file with data in it.")
        check_size(str(path), rows, len(columns))
        relation += f" AS file({', '.join(f'c{index}' for index in range(len(columns)))})"

        def read_texts(index: int) -> list[str]:
            return fetch_texts(relation, parameters, f"c{index}::VARCHAR")

        def convert(index: int) -> tuple[np.ndarray, np.ndarray | None]:
            kind = columns[index][1]
            if kind.endswith(("INT", "INTEGER", "FLOAT", "DOUBLE")) or kind.startswith("DECIMAL"):
                query = f"SELECT coalesce(c{index}::DOUBLE, 'nan'::DOUBLE) AS x FROM {relation}"
                return connection.execute(query, parameters).fetchnumpy()["x"], None
            return parse_numbers(read_texts(index))

        values, kinds = zip(*map(convert, range(len(columns))), strict=True)
    # pandas saves an unnamed index under this name.
    names = tuple("" if name.startswith("__index_level_") else name.strip() for name, *_ in columns)
    return Table(
        source=str(path),
        names=names,
        values=values,
        kinds=kinds,
        read_texts=read_texts,
        name_row=lambda row: f"row {row + 1}",
        notes=settle_marks(str(path), names, values, kinds),
    )
