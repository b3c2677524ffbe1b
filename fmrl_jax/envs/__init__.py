"""Tasks that run under ``jit``, ``vmap`` and ``scan``, their wrappers, and data collection."""

from fmrl_jax.envs.auto_reset import AutoReset
from fmrl_jax.envs.collection import collect_episodes
from fmrl_jax.envs.noise import ObservationNoise
from fmrl_jax.envs.registry import is_task as is_task
from fmrl_jax.envs.registry import make_env
from fmrl_jax.envs.rollouts import rollout
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.envs.spec import schema_of as schema_of

__all__ = ["AutoReset", "EnvSpec", "ObservationNoise", "collect_episodes", "make_env", "rollout"]
