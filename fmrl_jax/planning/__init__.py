"""Planners, and the policies that they make of a model."""

from fmrl_jax.planning.context_mpc import ContextMPC
from fmrl_jax.planning.mpc import MPC, GuidedMPC
from fmrl_jax.planning.planners import cem, mppi, random_shooting, shift_plan

__all__ = ["MPC", "ContextMPC", "GuidedMPC", "cem", "mppi", "random_shooting", "shift_plan"]
