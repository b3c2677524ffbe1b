"""Model-based reinforcement learning with foundation models, in JAX."""

from typing import TYPE_CHECKING

from fmrl_jax.errors import InputError
from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax import data, dynamics, envs, jobs, metrics, runs
    from fmrl_jax.interfaces import Dynamics, Env, Forecast, Learner, Policy, Transition, WorldModel
    from fmrl_jax.runs.models import load

__version__ = "0.1.0"
__all__ = [
    "Dynamics",
    "Env",
    "Forecast",
    "InputError",
    "Learner",
    "Policy",
    "Transition",
    "WorldModel",
    "data",
    "dynamics",
    "envs",
    "jobs",
    "load",
    "metrics",
    "runs",
]
__getattr__ = lazy_exports(
    __name__,
    {name: "interfaces" if name[0].isupper() else name for name in __all__}
    | {"load": "runs.models"},
)
