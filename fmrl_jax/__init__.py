"""Model-based reinforcement learning with foundation models, in JAX."""

from typing import TYPE_CHECKING

from fmrl_jax.errors import DivergedError, InputError
from fmrl_jax.lazy import lazy_exports
from fmrl_jax.registry import register

if TYPE_CHECKING:
    from fmrl_jax import (
        adapters,
        agents,
        data,
        dynamics,
        envs,
        imitation,
        incontext,
        jobs,
        metrics,
        planning,
        pretrained,
        rewards,
        runs,
        transforms,
    )
    from fmrl_jax.backend.process import configure_process
    from fmrl_jax.bridge import call_host
    from fmrl_jax.exporting.files import export
    from fmrl_jax.interfaces import (
        Dynamics,
        DynamicsNetwork,
        Env,
        Forecast,
        Learner,
        Policy,
        Transition,
        WorldModel,
    )
    from fmrl_jax.runs.models import load, save

__version__ = "0.2.0"
__all__ = [
    "DivergedError",
    "Dynamics",
    "DynamicsNetwork",
    "Env",
    "Forecast",
    "InputError",
    "Learner",
    "Policy",
    "Transition",
    "WorldModel",
    "adapters",
    "agents",
    "call_host",
    "configure_process",
    "data",
    "dynamics",
    "envs",
    "export",
    "imitation",
    "incontext",
    "jobs",
    "load",
    "metrics",
    "planning",
    "pretrained",
    "register",
    "rewards",
    "runs",
    "save",
    "transforms",
]
__getattr__ = lazy_exports(
    __name__,
    {name: "interfaces" if name[0].isupper() else name for name in __all__}
    | {"call_host": "bridge", "configure_process": "backend.process"}
    | {"load": "runs.models", "save": "runs.models", "export": "exporting.files"},
)
