"""The DeepMind Control Suite through dm_control, stepped on the host."""

import dataclasses
import math
import warnings
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box

from fmrl_jax.envs.physics.model import log_warnings
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.envs.tasks.gym_task import GymTask, spec_from_spaces
from fmrl_jax.extras import require_extra
from fmrl_jax.settings import refuse_unknown


class DmcTask(GymTask):
    """``DOMAIN-TASK``, such as ``walker-walk``. Observations keep the order of dm_control's own."""

    family = "dmc"

    def __init__(self, name: str, action_repeat: int = 1) -> None:
        require_extra("dmc", "The tasks of dm_control")
        log_warnings()
        handler = mujoco.get_mju_user_warning()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="glfw")  # It asks for a display.
            from dm_control import suite

        mujoco.set_mju_user_warning(handler)  # The import puts in one that prints.
        known = {"-".join(pair): pair for pair in suite.ALL_TASKS}
        refuse_unknown("task of dm_control", [name], known)
        self._load = lambda: suite.load(*known[name], task_kwargs={"random": 0})
        self.ends_early = name.startswith("lqr")
        super().__init__(name, action_repeat)

    def make(self) -> gymnasium.Env:
        return _AsGymnasium(self._load())

    def _shot(self, env: Any) -> Any:
        return env.control.physics.model.ptr, env.control.physics.data.ptr

    def _describe(self, env: Any) -> EnvSpec:
        control = env.unwrapped.control
        shapes = {name: part.shape for name, part in control.observation_spec().items()}
        names = [
            f"{name}_{index}" if shape else name
            for name, shape in shapes.items()
            for index in range(math.prod(shape))
        ]
        limit = control._step_limit  # It has no public name.
        return dataclasses.replace(
            spec_from_spaces(self._label, env),
            observation_names=tuple(names),
            max_steps=math.ceil(limit) if math.isfinite(limit) else EnvSpec.max_steps,
            dt=float(f"{control.control_timestep():.6g}"),
        )


class _AsGymnasium(gymnasium.Env):
    def __init__(self, control: Any) -> None:
        self.control, actions = control, control.action_spec()
        size = sum(math.prod(part.shape) for part in control.observation_spec().values())
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space = Box(actions.minimum, actions.maximum, actions.shape, np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self.control.task.random.seed(seed)
        return _flat(self.control.reset()), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        found = self.control.step(action)
        # The time limit ends an episode with a discount of 1, and a terminal state with 0.
        terminated = found.last() and found.discount == 0
        return _flat(found), found.reward, terminated, found.last() and not terminated, {}


def _flat(time_step: Any) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in time_step.observation.values()])
