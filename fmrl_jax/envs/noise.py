"""Gaussian noise on observations."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.envs.angles import wrap_angles
from fmrl_jax.envs.collection import measure_range
from fmrl_jax.envs.randomisation import RandomSensors
from fmrl_jax.envs.spec import require_vectors, spec_of
from fmrl_jax.envs.wrapper import Observed, WrappedState, Wrapper, wrappers_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env, Transition

# The task gets the caller's key unchanged, so its clean trajectory is the same at any noise level.
_NOISE_STREAM = 2**31 - 2


def check_noise(noise: float) -> None:
    """Refuse a noise that is negative or not finite."""
    if not (math.isfinite(noise) and noise >= 0):
        raise InputError(
            f"The noise is {noise}. Give a share of each observation's range, from 0: 0.02 is 2%."
        )


class ObservationNoise(Wrapper):
    """Adds noise whose deviation is ``noise`` times ``env.spec.observation_range``.

    Each observation is drawn once: it is one step's ``next_observation`` and the next step's
    ``observation``. Rewards and terminations come from the clean state. Angles stay in [-π, π).

    Args:
        env: The task. If its spec has no range, random episodes measure one.
        noise: A share of each dimension's range: 0.02 is 2%.
    """

    def __init__(self, env: Env, noise: float) -> None:
        check_noise(noise)
        super().__init__(env)
        spec = spec_of(env)
        require_vectors(spec, "`noise`")
        extent = spec.observation_range or measure_range(env)
        self.spec = dataclasses.replace(spec, observation_range=extent)
        self.noise = noise
        self._deviation = noise * np.asarray(extent, np.float32)
        self._is_angle = np.isin(spec.observation_names, spec.angles)

    def reset(self, key: PRNGKeyArray) -> tuple[WrappedState, Array]:
        """Start an episode.

        Args:
            key: For the start and for the noise.

        Returns:
            The state, and its noisy observation ``[obs]``.
        """
        inner, clean = self.env.reset(key)
        observation = self._disturb(clean, self._draw(key))
        return WrappedState(inner, observation), observation

    def step(
        self, key: PRNGKeyArray, state: WrappedState, action: Array
    ) -> tuple[WrappedState, Transition]:
        """Apply one action.

        Args:
            key: For the step and for the noise.
            state: From ``reset`` or from the step before.
            action: ``[act]``.

        Returns:
            The next state, and the transition with noisy observations.
        """
        inner, clean = self.env.step(key, state.inner, action)
        error = self._draw(key)
        seen = self._disturb(clean.next_observation, error)
        # A task that resets itself goes on from a new start, not from its last observation.
        upcoming = inner.observation if isinstance(inner, Observed) else clean.next_observation
        start = self._disturb(upcoming, error)
        following = jnp.where(clean.terminated | clean.truncated, start, seen)
        transition = dataclasses.replace(
            clean, observation=state.observation, next_observation=seen
        )
        return WrappedState(inner, following), transition

    def _draw(self, key: PRNGKeyArray) -> Array:
        key = jax.random.fold_in(key, _NOISE_STREAM)
        return self._deviation * jax.random.normal(key, self._deviation.shape)

    def _disturb(self, clean: Array, error: Array) -> Array:
        return wrap_angles(clean + error, self._is_angle)


def is_noisy(env: Env) -> bool:
    """Whether one of its wrappers adds noise."""
    return any(one.noise for one in wrappers_of(env, ObservationNoise, RandomSensors))
