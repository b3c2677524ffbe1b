"""How long a job took, and how much of that was tracing and compiling."""

import time
from typing import Any

import jax


class Stopwatch:
    """A context that listens to JAX's own timing of its compiler."""

    def __enter__(self) -> "Stopwatch":
        self._began = time.monotonic()
        self._spans: list[tuple[float, float]] = []
        jax.monitoring.register_event_time_span_listener(self._listen)
        return self

    def __exit__(self, *_: object) -> None:
        jax.monitoring.unregister_event_time_span_listener(self._listen)

    def _listen(self, event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            self._spans.append((start_time, end_time))

    def timing(self) -> dict[str, float]:
        compiling, reached = 0.0, 0.0
        for start, end in sorted(self._spans):  # Traces nest, so spans overlap.
            compiling += max(end - max(start, reached), 0)
            reached = max(reached, end)
        return {"compile_s": compiling, "total_s": time.monotonic() - self._began}
