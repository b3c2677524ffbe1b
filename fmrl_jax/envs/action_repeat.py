"""Holding each action for several steps of the simulator."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.backend.batching import select
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.envs.time_limit import TimedState, TimeLimit, episodic
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.envs.wrapper import WrappedState
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env, State, Transition


class ActionRepeat(TimeLimit):
    """One step is ``count`` of the task's, or fewer if its episode ends. Their rewards add up.

    Without ``terminates`` it holds the action through terminations, which the caller will replace.
    """

    reward_fn = None
    """The sum depends on observations that are skipped, so a model has to learn it."""

    def __init__(self, env: Env, count: int, terminates: bool = True) -> None:
        super().__init__(episodic(env))
        spec, traits = spec_of(env), traits_of(env)
        if traits.on_host or spec.stack > 1:
            raise InputError(
                "`action_repeat` cannot wrap a task that keeps its state on the host or stacks "
                "frames. Give the task by its name, or repeat the action inside its step."
            )
        self.spec, self._count = repeated_spec(spec, count), count
        self._terminates = terminates
        self.steps_per_action = count * traits.steps_per_action

    def reset(self, key: PRNGKeyArray) -> tuple[WrappedState, Array]:
        inner, observation = self.env.reset(key)
        return TimedState(inner, observation, jnp.zeros((), jnp.int32)), observation

    def step(
        self, key: PRNGKeyArray, state: WrappedState, action: Array
    ) -> tuple[WrappedState, Transition]:
        def hold(before: tuple[State, Transition], key: PRNGKeyArray) -> tuple[State, None]:
            inner, row = self.env.step(key, before[0], action)
            row = dataclasses.replace(
                row, observation=state.observation, reward=before[1].reward + row.reward
            )
            ended = (before[1].terminated & self._terminates) | before[1].truncated
            return select(ended, before, (inner, row)), None

        assert isinstance(state, TimedState)
        shapes = jax.eval_shape(self.env.step, key, state.inner, action)[1]
        start = state.inner, jax.tree.map(jnp.zeros_like, shapes)
        (inner, row), _ = jax.lax.scan(hold, start, jax.random.split(key, self._count))
        return TimedState(inner, row.next_observation, state.steps + 1), row


def repeated_spec(spec: EnvSpec, count: int) -> EnvSpec:
    """The spec whose steps are decisions, each of ``count`` steps of the simulator."""
    dt = spec.dt and spec.dt * count
    return dataclasses.replace(spec, max_steps=-(-spec.max_steps // count), dt=dt)
