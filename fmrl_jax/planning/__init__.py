"""Planners, and the policies that they make of a model."""

from typing import TYPE_CHECKING

from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.planning.context_mpc import ContextMPC
    from fmrl_jax.planning.least_squares import gauss_newton
    from fmrl_jax.planning.mpc import MPC, GuidedMPC
    from fmrl_jax.planning.planners import cem, mppi, random_shooting, shift_plan
    from fmrl_jax.planning.settings import TrackingSettings
    from fmrl_jax.planning.tracker import Tracker, TrackerMemory
    from fmrl_jax.planning.tracking import tracking_controller
    from fmrl_jax.planning.trial import Trial, try_controller

__all__ = [
    "MPC",
    "ContextMPC",
    "GuidedMPC",
    "Tracker",
    "TrackerMemory",
    "TrackingSettings",
    "Trial",
    "cem",
    "gauss_newton",
    "mppi",
    "random_shooting",
    "shift_plan",
    "tracking_controller",
    "try_controller",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "ContextMPC": "context_mpc",
        "gauss_newton": "least_squares",
        "MPC": "mpc",
        "GuidedMPC": "mpc",
        "cem": "planners",
        "mppi": "planners",
        "random_shooting": "planners",
        "shift_plan": "planners",
        "TrackingSettings": "settings",
        "Tracker": "tracker",
        "TrackerMemory": "tracker",
        "tracking_controller": "tracking",
        "Trial": "trial",
        "try_controller": "trial",
    },
)
