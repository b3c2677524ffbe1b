"""What the readers that use DuckDB share."""

import csv
import glob
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fmrl_jax.data.files.cells import connect
from fmrl_jax.data.files.tables import unreadable
from fmrl_jax.errors import InputError


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Turn a reader's failure into a refusal that names the file."""
    import duckdb

    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except (duckdb.Error, csv.Error, OSError, EOFError, zlib.error) as error:
        lines = str(error).splitlines()
        cause = " ".join(line for line in lines[:3] if not line.startswith(("Original", "LINE")))
        raise unreadable(path, cause.strip()) from error


def fetch_texts(relation: str, parameters: list[str], cell: str) -> list[str]:
    """One column of an SQL relation as trimmed text."""
    query = f"SELECT tidy({cell}) AS x FROM {relation}"
    with connect() as connection:
        return connection.execute(query, parameters).fetchnumpy()["x"].tolist()


def fetch_records(path: Path) -> list[dict[str, Any]]:
    """The rows of a Parquet file as dictionaries, which may hold lists and further ones."""
    with connect() as connection:
        query = "SELECT file FROM read_parquet(?, hive_partitioning = false) AS file"
        return [record for (record,) in connection.execute(query, [file_pattern(path)]).fetchall()]


def file_pattern(path: Path) -> str:
    """The pattern that matches this file alone. DuckDB expands wildcards, and run[1].csv is one."""
    return glob.escape(str(path.absolute()))
