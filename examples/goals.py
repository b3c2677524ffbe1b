"""Rewards for ``--reward-fn``. Both systems observe two joint angles, and then their speeds."""

import jax
import jax.numpy as jnp

TARGET = (-0.2, 0.4)


def hand(observation: jax.Array) -> jax.Array:
    """The end of two links of 0.3 m. At zero angles they lie along the first axis."""
    headings = jnp.cumsum(observation[:2])
    return 0.3 * jnp.stack([jnp.cos(headings).sum(), jnp.sin(headings).sum()])


def reach(observation: jax.Array, action: jax.Array, following: jax.Array) -> jax.Array:
    """For ``arm.xml``: bring the hand to the target, with little torque."""
    return -jnp.linalg.norm(hand(following) - jnp.array(TARGET)) - 0.01 * jnp.sum(action**2)


def upright(observation: jax.Array, action: jax.Array, following: jax.Array) -> jax.Array:
    """For a double pendulum that hangs at zero angles: its tip's height, from 0 to 1."""
    return (1 - hand(following)[0] / 0.6) / 2
