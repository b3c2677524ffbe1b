"""Gymnasium's HalfCheetah-v5."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.envs.tasks.locomotion import Locomotion


class HalfCheetah(Locomotion):
    model_file = "half_cheetah.xml"
    frames = 5
    control_cost = 0.1
    start_noise = 0.1
    observation_range = (
        *(0.943, 6.82, 1.69, 1.72, 1.46, 1.87, 2.08, 1.32),
        *(5.93, 6.27, 15.2, 39.9, 45.7, 43.3, 45.4, 50.3, 45.2),
    )

    def draw_start(self, key: PRNGKeyArray, size: int) -> Array:
        position_key, velocity_key = jax.random.split(key)
        offset = jax.random.uniform(position_key, (size,), minval=-1, maxval=1)
        return jnp.stack([offset, jax.random.normal(velocity_key, (size,))])
