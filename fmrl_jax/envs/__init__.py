"""Tasks that run under ``jit``, ``vmap`` and ``scan``, their wrappers, and data collection."""

from typing import TYPE_CHECKING

from fmrl_jax.envs.collection import collect_episodes
from fmrl_jax.envs.excitation import Excitation
from fmrl_jax.envs.make import make_env
from fmrl_jax.envs.noise import ObservationNoise
from fmrl_jax.envs.randomisation import Randomisable
from fmrl_jax.envs.rollouts import rollout
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.envs.time_limit import AutoReset
from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.envs.brax_export import BraxEnv
    from fmrl_jax.envs.filming import film_forecast, film_policy
    from fmrl_jax.envs.gym_export import GymnasiumEnv

__all__ = [
    "AutoReset",
    "BraxEnv",
    "EnvSpec",
    "Excitation",
    "GymnasiumEnv",
    "ObservationNoise",
    "Randomisable",
    "collect_episodes",
    "film_forecast",
    "film_policy",
    "make_env",
    "rollout",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "BraxEnv": "brax_export",
        "GymnasiumEnv": "gym_export",
        "film_forecast": "filming",
        "film_policy": "filming",
    },
)
