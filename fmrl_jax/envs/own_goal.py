"""A task with the user's own reward, terminations or action bounds."""

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from fmrl_jax.envs.checks import check_function
from fmrl_jax.envs.spec import require_vectors, spec_of
from fmrl_jax.envs.time_limit import episodic, steps_taken
from fmrl_jax.envs.traits import StepFunction, traits_of
from fmrl_jax.envs.wrapper import Wrapper
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env, State, Transition

Bounds: TypeAlias = Sequence[float] | Sequence[Sequence[float]] | ArrayLike
"""The limits of actions: one low and high for all, or a pair for each."""


class OwnGoal(Wrapper):
    """``done_fn`` replaces the task's. Terminations that no function describes stay in force."""

    def __init__(
        self,
        env: Env,
        reward_fn: StepFunction | None,
        done_fn: StepFunction | None,
        bounds: Bounds | None,
    ) -> None:
        super().__init__(episodic(env))
        spec = spec_of(env)
        require_vectors(spec, "A goal of your own")
        check_goal(reward_fn, done_fn, len(spec.observation_names), len(spec.action_names))
        self._reward, self._done = reward_fn, done_fn
        self.spec = dataclasses.replace(spec, has_reward=spec.has_reward or reward_fn is not None)
        if reward_fn is not None:
            self.reward_fn = reward_fn
        if done_fn is not None:
            self.done_fn, self.ends_early = done_fn, True
        if bounds is not None:
            if spec.num_actions is not None:
                raise InputError("The task's actions are discrete. Leave out `action_bounds`.")
            low, high = read_bounds(bounds, spec.action_names)
            for name, *ends in zip(spec.action_names, spec.action_low, low, high, spec.action_high):  # noqa: B905
                if (np.diff(np.array(ends, np.float32)) < 0).any():
                    raise InputError(
                        f"`action_bounds` lets {name} leave the task's own limits, {ends[0]:g} to "
                        f"{ends[3]:g}. Keep within them."
                    )
            self.spec = dataclasses.replace(self.spec, action_low=low, action_high=high)

    def reset(self, key: PRNGKeyArray) -> tuple[State, Array]:
        return self.env.reset(key)

    def step(self, key: PRNGKeyArray, state: State, action: Array) -> tuple[State, Transition]:
        if self.spec.num_actions is None:
            action = jnp.clip(
                action, *map(jnp.array, (self.spec.action_low, self.spec.action_high))
            )
        state, found = self.env.step(key, state, action)
        step = found.observation, found.action, found.next_observation
        if self._reward is not None:
            found = found.replace(reward=jnp.asarray(self._reward(*step), float))
        if self._done is not None:
            terminated = jnp.asarray(self._done(*step), bool)
            if traits_of(self.env).done_fn is None:
                terminated |= found.terminated
            # A termination that no longer counts may have hidden the time limit.
            late = found.truncated | (steps_taken(state) >= self.spec.max_steps)
            found = found.replace(terminated=terminated, truncated=late & ~terminated)
        return state, found


def read_bounds(
    bounds: Bounds, names: tuple[str, ...]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The lows and the highs, from one pair for all actions or a pair for each.

    >>> read_bounds([-1, 2], ("left", "right"))
    ((-1.0, -1.0), (2.0, 2.0))
    """
    values = np.asarray(bounds, float).ravel()
    if len(values) not in (2, 2 * len(names)):
        raise InputError(
            f"`action_bounds` has {len(values)} numbers. Give LOW HIGH once, or once for each of "
            f"the actions: {', '.join(names) or 'there are none'}."
        )
    low, high = np.broadcast_to(values.reshape(-1, 2), (len(names), 2)).T
    if not np.isfinite(values).all() or (low > high).any():
        raise InputError("`action_bounds` needs finite numbers, with each LOW before its HIGH.")
    return tuple(low.tolist()), tuple(high.tolist())


def check_goal(
    reward_fn: StepFunction | None, done_fn: StepFunction | None, observations: int, actions: int
) -> None:
    """Refuse a function that does not take a step of these sizes to one value."""
    check_function("`reward_fn`", reward_fn, observations, actions)
    check_function("`done_fn`", done_fn, observations, actions)
