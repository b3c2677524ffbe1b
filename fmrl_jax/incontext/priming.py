"""The earlier name of ``ContextFit``."""

from fmrl_jax.incontext.context_fit import ContextFit

Primed = ContextFit
Primed.of = ContextFit.fit  # type: ignore[attr-defined]
