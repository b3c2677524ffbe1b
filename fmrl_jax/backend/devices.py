"""Which kind of device programs are compiled for."""

import jax


def on_cpu() -> bool:
    """Whether the default device is a CPU."""
    return jax.default_backend() == "cpu"
