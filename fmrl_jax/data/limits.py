"""How large a data set may be. Readers check before they allocate."""

from fmrl_jax.errors import InputError

MAX_ROWS = 100_000_000
MAX_COLUMNS = 4_096
MAX_DISCRETE_ACTIONS = 10_000
# A float64, held up to three times over while rows are converted, ordered and cut.
BYTES_PER_VALUE = 24


def check_size(source: str, rows: float, columns: int, remedy: str = "Use a part of it.") -> None:
    """Refuse a table that is past a limit or cannot fit in this machine's memory."""
    import psutil

    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns; the limit is {MAX_COLUMNS:,}. Keep fewer columns."
        )
    if rows > MAX_ROWS:
        raise InputError(
            f"{source} has about {rows:,.0f} rows; the limit is {MAX_ROWS:,}. {remedy}"
        )
    needed, memory = rows * columns * BYTES_PER_VALUE, psutil.virtual_memory().total
    if needed > memory:
        raise InputError(
            f"{source} needs about {needed / 1e9:,.1f} GB of memory for {rows:,.0f} rows of "
            f"{columns:,} columns, and this machine has {memory / 1e9:,.1f} GB. {remedy}"
        )
