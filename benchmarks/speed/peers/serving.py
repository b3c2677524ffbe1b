"""A worker's side of the talk: a request on each line of stdin, and an answer to each, in JSON."""

import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

Advance = Callable[[int], None]
"""Takes so many steps, and returns when they are done."""


class Talk:
    """Whatever else the process prints goes to stderr from here on."""

    def __init__(self) -> None:
        self.settings: dict[str, Any] = json.loads(sys.argv[1])
        self.requests: Iterator[Any] = map(json.loads, sys.stdin)
        self._answers = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def answer(self, value: Any) -> None:
        print(json.dumps(value), file=self._answers, flush=True)


def serve(build: Callable[..., Advance]) -> None:
    """Time ``build(way, **settings)``. A way that fails, say for want of a compiler, gets None."""
    talk = Talk()
    built = cache(lambda way: build(way, **talk.settings))
    for way, steps in talk.requests:
        try:
            built(way)(1)  # to warm the caches that the others' turns have emptied
            began = time.perf_counter()
            built(way)(steps)
            talk.answer((time.perf_counter() - began) / steps)
        except Exception:
            traceback.print_exc()
            talk.answer(None)
