"""MuJoCo Playground's tasks, on MJX or on MuJoCo Warp."""

import contextlib
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.backend.precision import full_precision
from fmrl_jax.envs.physics.model import log_warnings
from fmrl_jax.envs.tasks.base import TaskState
from fmrl_jax.envs.tasks.borrowed import BorrowedTask, numbered_spec
from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.extras import require_extra
from fmrl_jax.settings import refuse_unknown


class PlaygroundTask(BorrowedTask):
    """Where the task has several observations, ours is ``state``, which its own policies see."""

    model_field = "_mjx_model"

    def __init__(self, name: str, physics: str) -> None:
        require_extra("playground", "MuJoCo Playground's tasks")
        if physics == "mujoco":
            raise InputError(
                f'playground:{name} runs on MJX or Warp. Leave out `physics="mujoco"`, or name its '
                "dmc: task."
            )
        log_warnings()
        # Its imports print, and so does the download of a robot's meshes on their first use.
        with contextlib.redirect_stdout(io.StringIO()):
            from mujoco_playground import registry

            refuse_unknown("task of MuJoCo Playground", [name], registry.ALL_ENVS)
            config = registry.get_default_config(name)
            config.impl = "warp" if physics == "warp" else "jax"
            try:
                with jax.ensure_compile_time_eval():
                    self._hold(full_precision(registry.load)(name, config))
                first = jax.eval_shape(self.start, jax.random.key(0))
                (observations,) = jax.eval_shape(self.observe, first).shape
            except Exception as error:
                reason = reason_of(error, with_type=True)
                raise InputError(
                    f"playground:{name} cannot be made ({reason}). A robot's task downloads its "
                    'model when first used, and some need `physics="warp"`.'
                ) from error
        size = self._env.action_size
        self.spec = numbered_spec(
            observations,
            size,
            max_steps=config.episode_length,
            dt=self._env.dt,
        )

    def start(self, key: PRNGKeyArray) -> Any:
        # Some tasks keep the key in their state, and choose between keys as between plain arrays.
        return self._reset(jax.random.key_data(key))

    def observe(self, physics: Any) -> Array:
        return physics.obs["state"] if isinstance(physics.obs, Mapping) else physics.obs

    def score(self, state: TaskState, action: Array, following: TaskState) -> tuple[Array, Array]:
        return jnp.asarray(following.physics.reward, float), following.physics.done > 0

    def mujoco_model(self) -> Any:
        return self._env.mj_model

    def replay(self, states: Sequence[TaskState], actions: Sequence[Array]) -> Iterator[Any]:
        return ((self.mujoco_model(), state.physics.data) for state in states)
