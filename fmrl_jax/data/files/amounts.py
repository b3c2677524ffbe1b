"""Columns that a spreadsheet has formatted as percentages or as money."""

import re
from collections.abc import Sequence

import numpy as np

from fmrl_jax.data.files.cells import parse_numbers
from fmrl_jax.data.files.decimal_marks import settle_marks

_SIGN = re.compile(r"\s*([%$€£¥])\s*")


def shared_sign(texts: Sequence[str]) -> str:
    """The sign of percent or of a currency that every filled cell has once, if there is one.

    >>> shared_sign(["12 %", "", "-3%"]), shared_sign(["12%", "0.5"]), shared_sign(["$1", "€1"])
    ('%', '', '')
    """
    filled = filter(None, texts)
    first = _SIGN.findall(next(filled, ""))
    same = len(first) == 1 and all(_SIGN.findall(text) == first for text in filled)
    return first[0] if same else ""


def read_amounts(texts: Sequence[str], sign: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers as they are shown, so 12 for 12%, and their kinds."""
    numbers, kinds = parse_numbers([_SIGN.sub("", text) for text in texts])
    # Where dollars, pounds or yen are written before the number, a comma groups thousands.
    leads = sign in "$£¥" and not next(filter(None, texts)).endswith(sign)
    settle_marks("", [""], [numbers], [kinds], "," if leads else "")
    return numbers, kinds
