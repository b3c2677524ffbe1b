"""The little that an engine needs to go on from."""

from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float


class PhysicsState(struct.PyTreeNode):
    """MuJoCo derives all else from these, so a reset costs no forward pass."""

    qpos: Float[Array, " positions"]
    qvel: Float[Array, " velocities"]
    act: Float[Array, " activations"]
    warmstart: Float[Array, " velocities"]
    """The last acceleration, from which MJX's solver needs fewer iterations."""


Engine: TypeAlias = Callable[[PhysicsState, Float[Array, " controls"]], PhysicsState]
"""Advances a state by one step of the task, holding the controls."""


def initial_state(qpos: ArrayLike, qvel: ArrayLike, act: ArrayLike | None = None) -> PhysicsState:
    activations = jnp.zeros(0) if act is None else jnp.asarray(act, float)
    return PhysicsState(jnp.asarray(qpos), jnp.asarray(qvel), activations, jnp.zeros_like(qvel))
