"""The exceptions of bad input, of diverged training, and of a job that loses a process."""

import re
from collections.abc import Collection

_ARGUMENT = re.compile(r"""`(\w+)(?:=["']?([^`]*?)["']?)?`""")


class InputError(ValueError):
    """A file or setting that cannot be used. The message names the cause and the remedy.

    It names an argument in backticks, as `loss_horizon` or `loss="nll"`. A command shows those
    as its flags: ``--loss-horizon`` and ``--loss nll``.
    """


class MissingColumnError(InputError):
    """A table lacks the ``column`` that was asked for."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


class DivergedError(RuntimeError):
    """Training ended in values that are not finite, so a recipe has nothing to return."""


class HostLostError(RuntimeError):
    """A process of the job has stopped. The same command resumes it."""


def reason_of(error: BaseException, *, with_type: bool = False) -> str:
    """The first line of someone else's error, to quote inside one of our messages."""
    text = f"{type(error).__name__}: {error}" if with_type else str(error).strip()
    return text.partition("\n")[0].rstrip(".")


def as_flags(text: str, names: Collection[str]) -> str:
    """The text with those of its arguments that are among the names written as flags.

    >>> as_flags('Lower `loss_horizon`, or add `loss="nll"` to `data`.', ["loss_horizon", "loss"])
    'Lower --loss-horizon, or add --loss nll to `data`.'
    """

    def flag(found: re.Match[str]) -> str:
        name, value = found.groups()
        if name not in names:
            return found[0]
        return "--" + name.replace("_", "-") + ("" if value in (None, "True") else f" {value}")

    return _ARGUMENT.sub(flag, text)
