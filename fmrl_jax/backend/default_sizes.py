"""The default sizes that grow on an accelerator. They follow from the kind of device alone."""

from fmrl_jax.backend.devices import on_cpu

BATCH_FACTOR, ENVS_FACTOR = 4, 16


def scaled_batch(usual: int, most: float = float("inf")) -> int:
    """A CPU's batch size, or four times that: a small batch leaves most of an accelerator idle."""
    return _doubled(usual, min(BATCH_FACTOR * usual, most))


def scaled_envs(usual: int, most: float, factor: int = ENVS_FACTOR) -> int:
    """A CPU's number of environments, or up to ``factor`` times as many."""
    return _doubled(usual, min(factor * usual, most))


def _doubled(size: int, most: float) -> int:
    while not on_cpu() and 2 * size <= most:
        size *= 2
    return size
