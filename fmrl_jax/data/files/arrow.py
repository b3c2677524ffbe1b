"""Arrow files, in which Minari and ``imitation`` store episodes. They need the extra ``arrow``."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fmrl_jax.data.files.roles import ARRAY_KEYS
from fmrl_jax.data.files.tables import listed, unreadable
from fmrl_jax.errors import InputError
from fmrl_jax.extras import require_extra

if TYPE_CHECKING:
    import pyarrow

SUFFIXES = (".arrow",)
EPISODE_KEYS = tuple(key for keys in ARRAY_KEYS.values() for key in keys)


def shards_in(folder: Path) -> list[Path]:
    """The files of a folder from ``save_to_disk`` of Hugging Face's datasets, in their order."""
    if not (state := folder / "state.json").is_file():
        return []
    try:
        files = json.loads(state.read_bytes())["_data_files"]
        return [folder / Path(file["filename"]).name for file in files]
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{state} is damaged or cut off. Copy it again.") from error


def read_columns(paths: Sequence[Path]) -> "pyarrow.Table":
    """Those columns of Arrow or Parquet files that have a role. Infos are never decoded."""
    require_extra("arrow", f"Files such as {paths[0]}")
    import pyarrow
    import pyarrow.parquet

    tables = []
    for path in paths:
        try:
            file = pyarrow.memory_map(str(path))
            start = file.read_at(6, 0)
            if start.startswith(b"PAR1"):
                table = pyarrow.parquet.ParquetFile(file).read()
            else:  # Minari writes the format for random access, and Hugging Face the stream.
                reader = pyarrow.ipc.open_file if start == b"ARROW1" else pyarrow.ipc.open_stream
                table = reader(file).read_all()
            tables.append(table.select([x for x in table.column_names if x in EPISODE_KEYS]))
            if not _has_observations(table.column_names):
                raise InputError(
                    f"{path} has no 'obs' or 'observations', but {listed(table.column_names)}. "
                    "Give episodes as Minari or imitation save them, or save a table as Parquet."
                )
        except (pyarrow.ArrowException, OSError) as error:
            raise unreadable(path, str(error)) from error
    return pyarrow.concat_tables(tables, promote_options="permissive")


def as_numpy(source: str, key: str, column: Any) -> Any:
    """An Arrow array with an axis for each level of its lists. A struct becomes a mapping."""
    import pyarrow
    import pyarrow.compute

    if isinstance(column, pyarrow.ChunkedArray):
        column = column.combine_chunks()
    if isinstance(column, pyarrow.ExtensionArray):
        column = column.storage
    if isinstance(column, pyarrow.StructArray):
        fields = zip(column.type, column.flatten(), strict=True)
        return {field.name: as_numpy(source, key, values) for field, values in fields}
    if not pyarrow.types.is_nested(column.type):
        return column.to_numpy(zero_copy_only=False)
    lengths = pyarrow.compute.list_value_length(column).unique().to_pylist()
    inner = as_numpy(source, key, column.flatten())
    if len(lengths) > 1 or None in lengths or isinstance(inner, dict):
        raise InputError(f"{source}: the rows of '{key}' differ in length. Give each the same.")
    return inner.reshape(len(column), *lengths, *inner.shape[1:])


def read_episode_rows(source: str, paths: Sequence[Path]) -> dict[str, Any]:
    """A table with a whole episode in each row, as ``imitation`` saves it, by episode."""
    import pyarrow

    table, episodes = read_columns(paths), {}
    for row in range(table.num_rows):
        place, episode = f"{source}, episode_{row}", {}
        for key in table.column_names:
            cell = table[key][row]
            is_list = isinstance(cell, pyarrow.ListScalar) and cell.is_valid
            episode[key] = as_numpy(place, key, cell.values) if is_list else np.array(cell.as_py())
        episodes[f"episode_{row}"] = episode
    return episodes


def _has_observations(names: Collection[str]) -> bool:
    return any(key in names for key in ARRAY_KEYS["observations"])
