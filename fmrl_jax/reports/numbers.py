"""Numbers as people read them."""


def number(value: float | None, decimals: int = 3) -> str:
    """A score, which is usually near one."""
    if value is None:
        return "n/a"
    return f"{value:.{decimals}f}" if 0.01 <= abs(value) < 1000 or not value else f"{value:.2g}"


def amount(value: float | None) -> str:
    """A quantity in the user's units, to five digits or to its last whole one."""
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:,.5g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
