"""Start a new episode whenever one ends."""

import jax
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.envs.wrapper import WrappedState, Wrapper
from fmrl_jax.interfaces import Env, Transition

# `fold_in(key, i)` equals `split(key, n)[i]`, so a small number could repeat the task's own draws.
_RESET_STREAM = 2**31 - 1


class AutoReset(Wrapper):
    """Draws a fresh start after a termination or a truncation.

    The transition keeps the true last observation. ``state.observation`` is the new start.
    """

    def reset(self, key: PRNGKeyArray) -> tuple[WrappedState, Array]:
        inner, observation = self.env.reset(key)
        return WrappedState(inner, observation), observation

    def step(
        self, key: PRNGKeyArray, state: WrappedState, action: Array
    ) -> tuple[WrappedState, Transition]:
        inner, transition = self.env.step(key, state.inner, action)
        state = jax.lax.cond(
            transition.terminated | transition.truncated,
            lambda: self.reset(jax.random.fold_in(key, _RESET_STREAM))[0],
            lambda: WrappedState(inner, transition.next_observation),
        )
        return state, transition


def without_auto_reset(env: Env) -> Env:
    """The task inside an outermost ``AutoReset``, for callers that reset it themselves."""
    return env.env if isinstance(env, AutoReset) else env
