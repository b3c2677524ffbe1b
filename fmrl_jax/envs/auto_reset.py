"""Start a new episode whenever one ends."""

from fmrl_jax.envs.time_limit import AutoReset, without_auto_reset

__all__ = ["AutoReset", "without_auto_reset"]
