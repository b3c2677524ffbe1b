"""Gymnasium's Walker2d-v5."""

import jax.numpy as jnp
from jaxtyping import Array

from fmrl_jax.envs.tasks.locomotion import UprightLocomotion


class Walker2d(UprightLocomotion):
    model_file = "walker2d_v5.xml"
    observation_range = (
        *(0.453, 1.18, 1.47, 2.04, 1.48, 1.47, 2.0, 1.62),
        *(2.89, 6.62, 19.9, 20.0, 20.0, 20.0, 20.0, 20.0, 20.0),
    )

    def done_fn(self, observation: Array, action: Array, next_observation: Array) -> Array:
        height, angle = next_observation[:2]
        return ~((height > 0.8) & (height < 2) & (jnp.abs(angle) < 1))
