"""Units, as column names and the rows under them state them."""

import re

SECONDS = {"d": 86400.0, "h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
"""The length of each unit that a clock may count in."""
_TIME_UNITS = {
    "d": r"d|days?",
    "h": r"h|hrs?|hours?",
    "min": r"mins?|minutes?",
    "s": r"s|secs?|seconds?",
    "ms": r"ms|msecs?|millis|millisec(ond)?s?",
    "us": r"[uμ]s|[uμ]secs?|micros|microsec(ond)?s?",
    "ns": r"ns|nsecs?|nanos|nanosec(ond)?s?",
}
_BRACKETED = re.compile(r"(.*?)[\s_]*(?:[(\uff08]([^()]+)[)\uff09]|\[([^\[\]]+)\])")
_SYMBOL = (
    r"([nuµμmcdhkMG]?(m|g|s|A|K|V|W|Wh|Ah|VA|J|N|Nm|Pa|bar|Hz|[Oo]hm|Ω|[lL]|mol|rad|T|F|H|S)"
    r"|min|h|d|(°|[Dd]eg ?)[CFK]?|C|%|rpm|RPM|ppm|psi|dB|lu?x|in|ft|lb|mph|[Vv]olts?|[Aa]mps?"
    r"|degrees|counts|[$€£]|USD|EUR|1)(\^?-?\d|\*\*\d|[²³])?"
)
_UNIT = re.compile(rf"{_SYMBOL}([ /*·.]{_SYMBOL})*|-|\(.*\)|\[.*\]")


def split_unit(name: str) -> tuple[str, str]:
    """A name without the unit in brackets at its end, and that unit.

    >>> split_unit("Speed [m/s]"), split_unit("q[0]")
    (('Speed', 'm/s'), ('q[0]', ''))
    """
    found = _BRACKETED.fullmatch(name)
    unit = (found[2] or found[3]).strip() if found else ""
    if not found or not found[1] or re.fullmatch(r"[\d,: ]*", unit):
        return name, ""
    return found[1], "" if unit == "-" else unit


def time_unit_of(word: str) -> str | None:
    """The key of ``SECONDS`` that a word such as msec means, if any."""
    word = word.strip().casefold()
    return next((unit for unit, form in _TIME_UNITS.items() if re.fullmatch(form, word)), None)


def is_unit(cell: str) -> bool:
    """Whether a cell holds a common unit, anything in brackets, or a dash for no unit."""
    return bool(_UNIT.fullmatch(cell) or time_unit_of(cell))
