"""Tiny tasks whose values are known."""

import jax
import jax.numpy as jnp

from fmrl_jax import Transition
from fmrl_jax.envs import EnvSpec


class Probe:
    """Observes a random cue of ±1 and the step. It terminates or times out at ``length``."""

    def __init__(self, reward, *, length=1, terminates=True, discrete=False, bounds=(-1.0, 1.0)):
        self.reward, self.length, self.terminates = reward, length, terminates
        ends = {} if discrete else {"action_low": bounds[:1], "action_high": bounds[1:]}
        self.spec = EnvSpec(
            observation_names=("cue", "step"),
            action_names=("action",),
            num_actions=2 if discrete else None,
            max_steps=length,
            **ends,
        )

    def reset(self, key):
        observation = jnp.array([jax.random.rademacher(key, (), float), 0.0])
        return (observation, jnp.zeros((), int)), observation

    def step(self, key, state, action):
        observation, count = state
        # A time limit is no part of a task, so one that only truncates does not show the step.
        following = observation.at[1].add(float(self.terminates))
        ended, reward = count + 1 >= self.length, self.reward(*observation, action[0])
        flags = ended & self.terminates, ended & (not self.terminates)
        return (following, count + 1), Transition(
            observation, action, jnp.asarray(reward, float), following, *flags
        )


class Slider:
    """Push a point to 1 without passing 1.5, which ends the episode. Only its reward is hidden."""

    spec = EnvSpec(
        observation_names=("x",),
        action_names=("push",),
        action_low=(-1.0,),
        action_high=(1.0,),
        max_steps=20,
        observation_range=(3.0,),
    )

    @staticmethod
    def done_fn(observation, action, following):
        return following[0] > 1.5

    def reset(self, key):
        position = jax.random.uniform(key, (1,), minval=-1, maxval=1.2)
        return (position, jnp.zeros((), int)), position

    def step(self, key, state, action):
        position, count = state
        following = position + 0.3 * action
        done, reward = self.done_fn(position, action, following), 2 - jnp.abs(following[0] - 1)
        late = (count + 1 >= self.spec.max_steps) & ~done
        return (following, count + 1), Transition(position, action, reward, following, done, late)


class Lamp:
    """An image whose left or right half is lit: name the side. The first frame fills the stack."""

    def __init__(self, size=6, stack=1, length=4):
        self.spec = EnvSpec(
            observation_names=(),
            image_shape=(stack, size, size),
            stack=stack,
            action_names=("side",),
            num_actions=2,
            max_steps=length,
        )

    def _frame(self, key):
        size = self.spec.image_shape[-1]
        lit = (jnp.arange(size) < size // 2) ^ jax.random.bernoulli(key)
        return 200 * lit.astype(jnp.uint8) + jax.random.randint(
            key, (1, size, size), 0, 50, "uint8"
        )

    def reset(self, key):
        image = self._frame(key).repeat(self.spec.stack, axis=0)
        return (image, jnp.zeros((), int)), image

    def step(self, key, state, action):
        image, count = state
        right = action[0] == (image[-1, 0, -1] > 100)
        following = jnp.concatenate([image[1:], self._frame(key)])
        late = right & (count + 1 >= self.spec.max_steps)
        return (following, count + 1), Transition(
            image, action, 1.0 * right, following, ~right, late
        )
