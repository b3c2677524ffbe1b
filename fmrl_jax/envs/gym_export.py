"""Any of our environments, such as a learned model, as a Gymnasium environment."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Discrete

from fmrl_jax.envs.spec import spec_of
from fmrl_jax.envs.time_limit import episodic
from fmrl_jax.interfaces import Env


class GymnasiumEnv(gymnasium.Env):
    """``env`` needs a ``spec``. Each step is one compiled call."""

    def __init__(self, env: Env) -> None:
        spec, inner = spec_of(env), episodic(env)
        self.observation_space = Box(-np.inf, np.inf, spec.observation_shape, np.float32)
        if spec.image_shape:
            self.observation_space = Box(0, 255, spec.image_shape, np.uint8)
        if spec.num_actions is None:
            low, high = (np.array(ends, np.float32) for ends in (spec.action_low, spec.action_high))
            self.action_space = Box(low, high)
        else:
            self.action_space = Discrete(spec.num_actions)
        self._reset = jax.jit(lambda seed: inner.reset(jax.random.key(seed)))
        self._step = jax.jit(lambda seed, *rest: inner.step(jax.random.key(seed), *rest))
        self._state = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, observation = self._reset(self._draw_seed())
        return np.array(observation, self.observation_space.dtype), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        self._state, found = self._step(self._draw_seed(), self._state, np.ravel(action))
        observation = np.array(found.next_observation, self.observation_space.dtype)
        return observation, float(found.reward), bool(found.terminated), bool(found.truncated), {}

    def _draw_seed(self) -> Any:
        return self.np_random.integers(2**32, dtype=np.uint32)
