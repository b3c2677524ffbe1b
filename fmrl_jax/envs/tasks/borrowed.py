"""What the tasks of brax and of MuJoCo Playground share."""

import abc
import copy
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
from jaxtyping import Array

from fmrl_jax.backend.precision import full_precision
from fmrl_jax.envs.physics.factors import factor_parts, scaled_model
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.envs.tasks.base import Task


class BorrowedTask(Task):
    """Another package's task on MJX, without its wrappers, whose reset loses the last observation.

    Rewards and terminations come from its state, so there is no ``reward_fn`` and no ``done_fn``.
    """

    ends_early = True
    observes_state = False
    done_fn = None  # type: ignore[assignment]
    model_field: ClassVar[str]
    """The attribute in which the package's task holds its ``mjx.Model``."""

    @abc.abstractmethod
    def mujoco_model(self) -> Any:
        """Its ``MjModel``."""

    @property
    def factor_parts(self) -> Mapping[str, tuple[str, ...]]:
        return factor_parts(self.mujoco_model()) if self.model_field in vars(self._env) else {}

    def with_factors(self, factors: Mapping[str, Array]) -> Self:
        varied, env = copy.copy(self), copy.copy(self._env)
        vars(env)[self.model_field] = scaled_model(vars(env)[self.model_field], factors)
        varied._hold(env)
        return varied

    def advance(self, physics: Any, control: Array) -> Any:
        return self._step(physics, control)

    def _hold(self, env: Any) -> None:
        # Under `jit`, the trace that checks the task is the one that later programs use.
        self._env = env
        self._reset, self._step = (jax.jit(full_precision(x)) for x in (env.reset, env.step))


def numbered_spec(observations: int, actions: int, **rest: Any) -> EnvSpec:
    """That of columns without names, with actions from -1 to 1."""
    return EnvSpec(
        observation_names=tuple(f"observation_{index}" for index in range(observations)),
        action_names=tuple(f"action_{index}" for index in range(actions)),
        action_low=(-1.0,) * actions,
        action_high=(1.0,) * actions,
        **rest,
    )
