"""Holding back a scheduler's SIGTERM until a checkpoint is written."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_termination(wanted: bool) -> Iterator[threading.Event]:
    """Yields whether a SIGTERM has come. It takes effect when the block ends."""
    asked, before = threading.Event(), signal.getsignal(signal.SIGTERM)
    # Only the main thread may handle signals, and a handler from C could not be put back.
    if not wanted or before is None or threading.current_thread() is not threading.main_thread():
        yield asked
        return
    signal.signal(signal.SIGTERM, lambda *_: asked.set())
    try:
        yield asked
    finally:
        signal.signal(signal.SIGTERM, before)
        if asked.is_set():
            signal.raise_signal(signal.SIGTERM)
