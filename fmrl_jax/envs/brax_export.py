"""Any of our environments, such as a learned model, as a brax environment."""

import contextlib
import io

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.envs.spec import spec_of
from fmrl_jax.envs.time_limit import without_auto_reset
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env

# brax imports MJX, which prints that its optional Warp backend is missing.
with contextlib.redirect_stdout(io.StringIO()):
    import brax.envs


class BraxEnv(brax.envs.Env):
    """A task or a learned model as a brax environment, with actions in ±1.

    brax's own wrappers keep the time: give them ``episode_length=env.spec.max_steps``.

    Args:
        env: It needs a ``spec``, with continuous actions.
    """

    def __init__(self, env: Env) -> None:
        self._spec, self._env = spec_of(env), without_auto_reset(env)
        if self._spec.num_actions is not None:
            raise InputError("brax takes only continuous actions. Use GymnasiumEnv.")

    def reset(self, rng: PRNGKeyArray) -> brax.envs.State:
        """Start an episode.

        Args:
            rng: For the start, and for all steps after it.

        Returns:
            brax's state, which holds the task's own as ``pipeline_state``.
        """
        key, start_key = jax.random.split(rng)
        state, observation = self._env.reset(start_key)
        # brax's automatic reset restores all but the info, so noise kept there does not repeat.
        return brax.envs.State(state, observation, jnp.zeros(()), jnp.zeros(()), info={"key": key})

    def step(self, state: brax.envs.State, action: Array) -> brax.envs.State:
        """Apply one action.

        Args:
            state: From ``reset`` or from the step before.
            action: ``[act]``, in ±1, which stands for the task's bounds.

        Returns:
            The next state. Its ``done`` marks a termination, and not a time limit.
        """
        key, step_key = jax.random.split(state.info["key"])
        low, high = jnp.array(self._spec.action_low), jnp.array(self._spec.action_high)
        scaled = low + (high - low) * (jnp.clip(action, -1, 1) + 1) / 2
        inner, found = self._env.step(step_key, state.pipeline_state, scaled)
        return state.replace(
            pipeline_state=inner,
            obs=found.next_observation,
            reward=found.reward,
            done=found.terminated.astype(float),
            info=state.info | {"key": key},
        )

    @property
    def observation_size(self) -> int:
        return len(self._spec.observation_names)

    @property
    def action_size(self) -> int:
        return len(self._spec.action_names)

    @property
    def backend(self) -> str:
        return "fmrl-jax"
