"""Networks from outside the package, as users write them."""

from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx


class Weights(NamedTuple):
    inner: jax.Array
    outer: list


@dataclass(frozen=True)
class Residual:
    """It ignores the mask, and its weights are a class of its own."""

    history: int = 2
    gain: float = 0.1

    def init(self, key, obs_size, act_size):
        inner = 0.5 * jax.random.normal(key, (2 * obs_size + act_size, 8))
        return Weights(inner, [jnp.zeros((8, obs_size)), jnp.zeros((0, 3))])

    def encode(self, params, observations, actions, mask):
        return {"now": observations[-1], "before": observations[-2]}

    def step(self, params, state, action):
        inputs = jnp.concatenate([state["now"], state["now"] - state["before"], action])
        following = state["now"] + self.gain * jnp.tanh(inputs @ params.inner) @ params.outer[0]
        return {"now": following, "before": state["now"]}, following


class LinenStep(nn.Module):
    @nn.compact
    def __call__(self, observation, action):
        hidden = nn.tanh(nn.Dense(8)(jnp.concatenate([observation, action])))
        return observation + 0.1 * nn.Dense(len(observation))(hidden)


class LinenWindow(nn.Module):
    history = 3

    @nn.compact
    def __call__(self, observations, actions):
        flat = jnp.concatenate([observations.ravel(), actions.ravel()])
        return observations[-1] + 0.1 * nn.Dense(observations.shape[1])(flat)


class LinenRecurrent(nn.Module):
    history = 2

    def setup(self):
        self.read, self.advance, self.write = nn.Dense(6), nn.Dense(6), nn.Dense(2)

    def encode(self, observations, actions, mask):
        return self.read(observations.ravel())

    def step(self, state, action):
        state = state + 0.1 * self.advance(jnp.concatenate([state, action]))
        return state, self.write(state)


class NnxStep(nnx.Module):
    def __init__(self, obs_size, act_size, rngs):
        self.inner = nnx.Linear(obs_size + act_size, 8, rngs=rngs)
        self.outer = nnx.Linear(8, obs_size, rngs=rngs)

    def __call__(self, observation, action):
        hidden = jnp.tanh(self.inner(jnp.concatenate([observation, action])))
        return observation + 0.1 * self.outer(hidden)


class NnxRecurrent(nnx.Module):
    history = 2

    def __init__(self, obs_size, act_size, *, rngs):
        self.read = nnx.Linear(2 * obs_size, 6, rngs=rngs)
        self.advance = nnx.Linear(6 + act_size, 6, rngs=rngs)
        self.write = nnx.Linear(6, obs_size, rngs=rngs)

    def encode(self, observations, actions, mask):
        return self.read(observations.ravel())

    def step(self, state, action):
        state = state + 0.1 * self.advance(jnp.concatenate([state, action]))
        return state, self.write(state)
