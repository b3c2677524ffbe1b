"""A peer's side of the talk: a count of steps on each line of stdin, and their mean time back."""

import sys
import time
from collections.abc import Callable


def serve(advance: Callable[[int], None]) -> None:
    for line in sys.stdin:
        advance(1)  # to warm the caches that our turn has emptied
        began = time.perf_counter()
        advance(int(line))
        print((time.perf_counter() - began) / int(line), flush=True)
