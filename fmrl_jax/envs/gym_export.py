"""Any of our environments, such as a learned model, as a Gymnasium environment."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from fmrl_jax.envs.spec import spec_of
from fmrl_jax.envs.time_limit import episodic
from fmrl_jax.interfaces import Env


class GymnasiumEnv(gymnasium.Env):
    """A task or a learned model as a Gymnasium environment. Each step is one compiled call.

    Args:
        env: It needs a ``spec``, whose ``max_steps`` truncates the episodes.
    """

    def __init__(self, env: Env) -> None:
        spec, inner = spec_of(env), episodic(env)
        self.observation_space = Box(-np.inf, np.inf, spec.observation_shape, np.float32)
        if spec.image_shape:
            self.observation_space = Box(0, 255, spec.image_shape, np.uint8)
        if spec.num_actions is None:
            low, high = (np.array(ends, np.float32) for ends in (spec.action_low, spec.action_high))
            self.action_space = Box(low, high)
        elif isinstance(spec.num_actions, tuple):
            self.action_space = MultiDiscrete(list(spec.num_actions))
        else:
            self.action_space = Discrete(spec.num_actions)
        self._reset = jax.jit(lambda seed: inner.reset(jax.random.key(seed)))
        self._step = jax.jit(lambda seed, *rest: inner.step(jax.random.key(seed), *rest))
        self._state = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: For this start and all that follows it.
            options: They have no effect.

        Returns:
            The observation, and an empty info.
        """
        super().reset(seed=seed)
        self._state, observation = self._reset(self._draw_seed())
        return np.array(observation, self.observation_space.dtype), {}

    def step(
        self, action: np.ndarray | int
    ) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Apply one action.

        Args:
            action: One from ``action_space``.

        Returns:
            The observation, the reward, whether the episode terminated, whether it was truncated,
            and an empty info.
        """
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        self._state, found = self._step(self._draw_seed(), self._state, np.ravel(action))
        observation = np.array(found.next_observation, self.observation_space.dtype)
        return observation, float(found.reward), bool(found.terminated), bool(found.truncated), {}

    def _draw_seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)
