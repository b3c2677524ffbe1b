"""The rewards and terminations of the built-in tasks, as functions that need no simulator."""

import jax.numpy as jnp
from jaxtyping import Array


def never_done(observation: Array, action: Array, next_observation: Array) -> Array:
    return jnp.array(False)


def pendulum_reward(observation: Array, action: Array, next_observation: Array) -> Array:
    cosine, sine, speed = observation
    torque = jnp.clip(action[0], -2.0, 2.0)
    return -(jnp.arctan2(sine, cosine) ** 2 + 0.1 * speed**2 + 0.001 * torque**2)


def cartpole_reward(observation: Array, action: Array, next_observation: Array) -> Array:
    position, cosine, _, _, spin = next_observation
    upright = (1 + cosine) / 2
    centred = (1 + 0.1 ** ((position / 2) ** 2)) / 2
    gentle = 1 - jnp.minimum(action[0] ** 2, 1) / 5
    slow = (1 + 0.1 ** ((spin / 5) ** 2)) / 2
    return upright * centred * gentle * slow


def hopper_done(observation: Array, action: Array, next_observation: Array) -> Array:
    height, angle = next_observation[:2]
    bounded = jnp.all(jnp.abs(next_observation[1:]) < 100)
    return ~((height > 0.7) & (jnp.abs(angle) < 0.2) & bounded)


def walker2d_done(observation: Array, action: Array, next_observation: Array) -> Array:
    height, angle = next_observation[:2]
    return ~((height > 0.8) & (height < 2) & (jnp.abs(angle) < 1))
