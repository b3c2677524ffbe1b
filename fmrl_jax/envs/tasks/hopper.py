"""Gymnasium's Hopper-v5."""

import jax.numpy as jnp
from jaxtyping import Array

from fmrl_jax.envs.tasks.locomotion import Locomotion


class Hopper(Locomotion):
    model_file = "hopper.xml"
    frames = 4
    control_cost = 1e-3
    start_noise = 5e-3
    healthy_reward = 1.0
    max_observed_speed = 10.0
    ends_early = True
    observation_range = (0.078, 0.253, 0.297, 0.536, 0.696, 2.41, 1.64, 8.89, 12.4, 12.2, 10.5)

    def done_fn(self, observation: Array, action: Array, next_observation: Array) -> Array:
        height, angle = next_observation[:2]
        bounded = jnp.all(jnp.abs(next_observation[1:]) < 100)
        return ~((height > 0.7) & (jnp.abs(angle) < 0.2) & bounded)
