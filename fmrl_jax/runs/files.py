"""Files that a reader never sees half written."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from fmrl_jax.errors import InputError

PARTIAL = ".partial"
_FORMULA = re.compile(r"(?![+-]([\d.,]+([eE][+-]?\d+)?)?$)[=+@\t\r-]")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, data: bytes) -> None:
    """Replace a file in one step."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def plain(value: Any) -> Any:
    """A value as strict JSON holds it: lists for arrays, and None for what is not finite."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(plain(value), indent=2, allow_nan=False) + "\n")


def csv_text(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        map(_inert, row) for row in chain([names], rows)
    )
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run a text that starts like a formula."""
    return "'" + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell


def check_output(path: Path, suffix: str) -> None:
    """Refuse, before any work, an ```out``` file that could not be written after it."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"`out` is {path}. Name a file that ends in {suffix}.")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{path} cannot be written: {parent} is no writable folder. Change `out`.")


def flat_metrics(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The metrics, with one that has a value for each column as several.

    >>> flat_metrics({"mse": 1, "rmse": {"x": 2}})
    {'mse': 1, 'rmse/x': 2}
    """
    found: dict[str, Any] = {}
    for name, value in metrics.items():
        nested = isinstance(value, Mapping)
        found |= {f"{name}/{k}": x for k, x in value.items()} if nested else {name: value}
    return found
