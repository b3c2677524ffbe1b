"""The exceptions of bad input, and of a job that loses one of its processes."""


class InputError(ValueError):
    """A file or setting that cannot be used. The message names the cause and the remedy."""


class HostLostError(RuntimeError):
    """A process of the job has stopped. The same command resumes it."""


def reason_of(error: BaseException, *, with_type: bool = False) -> str:
    """The first line of someone else's error, to quote inside one of our messages."""
    text = f"{type(error).__name__}: {error}" if with_type else str(error).strip()
    return text.partition("\n")[0].rstrip(".")
