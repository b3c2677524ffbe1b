"""Gymnasium's Hopper-v5."""

import jax.numpy as jnp
from jaxtyping import Array

from fmrl_jax.envs.tasks.locomotion import UprightLocomotion


class Hopper(UprightLocomotion):
    model_file = "hopper.xml"
    observation_range = (0.078, 0.253, 0.297, 0.536, 0.696, 2.41, 1.64, 8.89, 12.4, 12.2, 10.5)

    def done_fn(self, observation: Array, action: Array, next_observation: Array) -> Array:
        height, angle = next_observation[:2]
        bounded = jnp.all(jnp.abs(next_observation[1:]) < 100)
        return ~((height > 0.7) & (jnp.abs(angle) < 0.2) & bounded)
