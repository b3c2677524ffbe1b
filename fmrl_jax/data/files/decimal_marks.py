"""Whether 2,867 and 2.867 are fractions or thousands, by the cells around them."""

from collections.abc import Sequence

import numpy as np

from fmrl_jax.data.files.cells import Kind

_SURE = {".": Kind.POINT, ",": Kind.COMMA}
_UNSURE = {".": Kind.POINT_OR_THOUSANDS, ",": Kind.COMMA_OR_THOUSANDS}


def decimal_marks(kinds: np.ndarray) -> set[str]:
    """The marks that some cell shows to be decimal ones, as 0,5 and 1,234.5 do."""
    return {mark for mark, kind in _SURE.items() if (kinds == kind).any()}


def settle_marks(
    source: str,
    names: Sequence[str],
    values: Sequence[np.ndarray],
    kinds: Sequence[np.ndarray | None],
    separator: str = "",
    known: str | None = None,
) -> tuple[str, ...]:
    """Turn thousands, which were read as fractions, into what they are, and return notes on them.

    A column's own cells decide, then the table's, then the separator between the cells. What none
    of them decides becomes ``Kind.DOUBTFUL``. ``known`` is the mark of the columns that were read
    the quick way, whose kinds do not show it. The arrays change in place.
    """
    columns = [(a, b, c) for a, b, c in zip(names, values, kinds, strict=True) if c is not None]
    numeric = [cells for _, _, cells in columns if not np.any(cells == Kind.TEXT)]
    everywhere = {known} - {None} | set().union(*map(decimal_marks, numeric))
    notes = []
    for name, numbers, cells in columns:
        for mark, kind in _UNSURE.items():
            if not (unsure := np.equal(cells, kind)).any():
                continue
            own = decimal_marks(cells)
            shown = own or everywhere or _likely_marks(separator, mark, numbers, cells)
            if not shown or (len(shown) == 2 and ("." in own) == (mark == ",")):
                cells[unsure] = Kind.DOUBTFUL
            elif mark not in shown:
                numbers[unsure] = np.round(numbers[unsure] * 1000)
                if not own:
                    notes.append(f"In '{name}' of {source}, 1{mark}234 is read as 1234.")
            elif separator == ";" and mark == "." and not (own or everywhere):
                notes.append(
                    f"In '{name}' of {source}, 1.234 is read as a fraction. If those are "
                    "thousands, save the numbers without a thousands separator."
                )
    return tuple(notes)


def _likely_marks(separator: str, mark: str, numbers: np.ndarray, kinds: np.ndarray) -> set[str]:
    """The decimal mark of a table in which no cell shows it."""
    # Whole hundreds stand beside thousands, and not beside fractions that all have three digits.
    hundreds = (np.abs(numbers[kinds == Kind.PLAIN]) // 100 % 10 > 0).any()
    if separator == ";":
        return {","} if mark == "," or hundreds else {"."}
    return {"."} if mark == "." or separator == "," or hundreds else set()
