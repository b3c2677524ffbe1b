"""brax's own tasks, on its MJX backend."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.backend.precision import full_precision
from fmrl_jax.envs.physics.model import log_warnings
from fmrl_jax.envs.tasks.base import TaskState
from fmrl_jax.envs.tasks.borrowed import BorrowedTask, numbered_spec
from fmrl_jax.errors import InputError, reason_of

# brax imports MJX, which prints that its optional Warp backend is missing.
with contextlib.redirect_stdout(io.StringIO()):
    import brax.envs


class BraxTask(BorrowedTask):
    """A task of ``brax.envs``."""

    model_field = "sys"

    def __init__(self, name: str, physics: str) -> None:
        if physics != "mjx":
            raise InputError(f"brax:{name} runs on MJX only. Leave out `physics={physics!r}`.")
        # brax has no public list of its tasks.
        known = sorted(brax.envs._envs)
        if name not in known:
            raise InputError(f"brax has no task {name!r}. Choose one of {', '.join(known)}.")
        log_warnings()
        try:
            with warnings.catch_warnings(), jax.ensure_compile_time_eval():
                warnings.filterwarnings("ignore", "Brax System.* not actively being maintained")
                self._hold(full_precision(brax.envs.get_environment)(name, backend="mjx"))
            size = self._env.action_size
            state = jax.eval_shape(self.start, jax.random.key(0))
            (observations,) = jax.eval_shape(self.advance, state, jnp.zeros(size)).obs.shape
        except Exception as error:
            reason = reason_of(error, with_type=True)
            raise InputError(
                f"brax:{name} does not work on brax's MJX backend ({reason}). Choose another task."
            ) from error
        self.spec = numbered_spec(
            observations,
            size,
            dt=float(f"{self._env.dt:.6g}") if hasattr(self._env, "sys") else None,
        )

    def start(self, key: PRNGKeyArray) -> brax.envs.State:
        return self._reset(key)

    def observe(self, physics: brax.envs.State) -> Array:
        return physics.obs

    def score(self, state: TaskState, action: Array, following: TaskState) -> tuple[Array, Array]:
        return following.physics.reward, following.physics.done > 0

    def mujoco_model(self) -> Any:
        return self._env.sys.mj_model

    def replay(self, states: Sequence[TaskState], actions: Sequence[Array]) -> Iterator[Any]:
        return ((self.mujoco_model(), state.physics.pipeline_state) for state in states)
