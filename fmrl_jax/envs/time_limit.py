"""Where episodes end and begin: the time limit, and the automatic reset."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from fmrl_jax.envs.spec import find_spec
from fmrl_jax.envs.wrapper import WrappedState, Wrapper
from fmrl_jax.interfaces import Env, State, Transition

# `fold_in(key, i)` equals `split(key, n)[i]`, so a small number could repeat the task's own draws.
_RESET_STREAM = 2**31 - 1


class KeepsTime:
    """The base of tasks that truncate their own episodes, and count the steps in ``state.steps``.

    Any other task is given a counter, which changes the structure of its state.
    """


class TimedState(WrappedState):
    """The state of a task that does not keep time, with the steps of its episode so far."""

    steps: Int[Array, ""]


class TimeLimit(Wrapper):
    """Truncates an episode at ``spec.max_steps``, unless the task does so or has no ``spec``."""

    def reset(self, key: PRNGKeyArray) -> tuple[WrappedState, Array]:
        """Start an episode.

        Args:
            key: For a random start.

        Returns:
            The state, which holds the task's own as ``inner``, and its observation ``[obs]``.
        """
        inner, observation = self.env.reset(key)
        if _needs_limit(self.env):
            return TimedState(inner, observation, jnp.zeros((), jnp.int32)), observation
        return WrappedState(inner, observation), observation

    def step(
        self, key: PRNGKeyArray, state: WrappedState, action: Array
    ) -> tuple[WrappedState, Transition]:
        inner, transition = self.env.step(key, state.inner, action)
        state = state.replace(inner=inner, observation=transition.next_observation)
        if not isinstance(state, TimedState):
            return state, transition
        state = state.replace(steps=state.steps + 1)
        late = (state.steps >= self.spec.max_steps) & jnp.logical_not(transition.terminated)
        truncated = jnp.logical_or(transition.truncated, late)
        return state, dataclasses.replace(transition, truncated=truncated)


class AutoReset(TimeLimit):
    """Draws a fresh start after a termination, a truncation or ``spec.max_steps`` steps.

    Args:
        env: The task.
    """

    def step(
        self, key: PRNGKeyArray, state: WrappedState, action: Array
    ) -> tuple[WrappedState, Transition]:
        """Apply one action, and start anew if that ends the episode.

        Args:
            key: For a random step, and for the new start.
            state: From ``reset`` or from the step before.
            action: ``[act]``.

        Returns:
            The next state, whose ``observation`` is the one to act on next, and the transition,
            which keeps the true last observation of an episode.
        """
        following, transition = super().step(key, state, action)
        state = jax.lax.cond(
            transition.terminated | transition.truncated,
            lambda: self.reset(jax.random.fold_in(key, _RESET_STREAM))[0],
            lambda: following,
        )
        return state, transition


def episodic(env: Env) -> Env:
    """The task for a caller that resets it: every episode ends, and none starts by itself.

    Args:
        env: A task. An outermost ``AutoReset`` is taken off.

    Returns:
        The task, inside a ``TimeLimit`` unless it keeps time itself or has no ``spec``.
    """
    env = without_auto_reset(env)
    return TimeLimit(env) if _needs_limit(env) else env


def without_auto_reset(env: Env) -> Env:
    """The task inside an outermost ``AutoReset``, for callers that keep the time and reset it."""
    return env.env if isinstance(env, AutoReset) else env


def steps_taken(state: State) -> Int[Array, ""]:
    """The length so far of the episode in a state of ``episodic(env)``."""
    while type(state) is WrappedState:
        state = state.inner
    return state.steps


def _needs_limit(env: Env) -> bool:
    if find_spec(env) is None:
        return False
    while isinstance(env, Wrapper) and not isinstance(env, TimeLimit):
        env = env.env
    return not isinstance(env, KeepsTime | TimeLimit)
