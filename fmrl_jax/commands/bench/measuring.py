"""A piece of work's cold compile time, its memory and the time of its steps."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from fmrl_jax.interfaces import Learner
from fmrl_jax.runs import Run, train
from fmrl_jax.runs.stopwatch import Stopwatch

ROUNDS = 5
ROUND_SECONDS = 0.2


@dataclass(frozen=True)
class Updates:
    """A learner's steps in the runner. A round is a chunk, with its validation and its log."""

    learner: Learner
    data: Any
    runs: Sequence[Run]
    flops: float
    """Of one step's matrix products, in all runs."""

    def run(self, repeats: int, rounds: int, after: Callable[[int], None]) -> None:
        """Call ``after`` with the count of steps at the end of each round."""
        training = train(
            self.learner,
            self.data,
            self.runs,
            steps=repeats * rounds,
            log_every=repeats,
            on_log=lambda log: after(repeats),
        )
        if "diverged" in training.statuses:
            raise RuntimeError("Training diverged, so its time means nothing.")


@dataclass(frozen=True)
class Calls:
    """A function called again and again."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    steps: int = 1
    """In each call."""
    flops: float = math.nan
    """Of one step's matrix products; NaN where the work is of another kind."""

    def run(self, repeats: int, rounds: int, after: Callable[[int], None]) -> None:
        for _ in range(rounds):
            for _ in range(repeats):
                jax.block_until_ready(self.function(*self.arguments))
            after(repeats * self.steps)


def time_rounds(
    work: Updates | Calls, repeats: int, rounds: int, record: Callable[[float, int], None]
) -> None:
    """Pass ``record`` each round's seconds and steps. Its own time does not count."""
    began = time.perf_counter()

    def after(steps: int) -> None:
        nonlocal began
        record(time.perf_counter() - began, steps)
        began = time.perf_counter()

    work.run(repeats, rounds, after)


def measure(work: Updates | Calls) -> dict[str, float]:
    """``step_s`` is the median over the rounds, and ``spread`` their range as a share of it."""

    def warm_rounds(repeats: int, count: int) -> list[tuple[float, int]]:
        found: list[tuple[float, int]] = []
        time_rounds(work, repeats, 1 + count, lambda *one: found.append(one))
        return found[1:]  # The first also starts the learner, or compiles.

    client, repeats = jax.devices()[0].client, 1
    with _cold():
        older = client.live_executables()
        with Stopwatch() as stopwatch:
            ((taken, _),) = warm_rounds(repeats, 1)
        programs = [one for one in client.live_executables() if one not in older]
        while taken < ROUND_SECONDS / 2:
            repeats = math.ceil(repeats * ROUND_SECONDS / taken)
            ((taken, _),) = warm_rounds(repeats, 1)
        times = [taken / steps for taken, steps in warm_rounds(repeats, ROUNDS)]
    return {
        "compile_s": stopwatch.timing()["compile_s"],
        "step_s": median(times),
        "spread": (max(times) - min(times)) / median(times),
        "peak_memory_bytes": max(map(_planned_bytes, programs)),
        "flops": work.flops,
    }


@contextmanager
def _cold() -> Iterator[None]:
    """Nothing compiled is in memory, and the cache on disk is neither read nor written."""

    def use_cache(enabled: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", enabled)
        compilation_cache.reset_cache()  # JAX reads the option only once after a reset.

    enabled = jax.config.values["jax_enable_compilation_cache"]
    jax.clear_caches()
    use_cache(False)
    try:
        yield
    finally:
        use_cache(enabled)


def _planned_bytes(program: Any) -> int:
    """The compiler's own count. An allocator's peak cannot be reset, and a CPU keeps none."""
    plan = program.get_compiled_memory_stats()
    held = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    return (held + plan.temp_size_in_bytes) * len(program.local_devices())
