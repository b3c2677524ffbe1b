"""What Gymnasium's v5 locomotion tasks share. The models are read from the installed package."""

import importlib.resources
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.envs.physics.model import load_model, make_engine
from fmrl_jax.envs.physics.names import action_names, position_names, velocity_names
from fmrl_jax.envs.physics.state import PhysicsState, initial_state
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.envs.tasks.base import MujocoTask, TaskState


class Locomotion(MujocoTask):
    """Move along x, at a cost for large actions.

    The reward needs the distance moved, which is not observed, so there is no ``reward_fn``.
    """

    model_file: str
    frames: int
    control_cost: float
    start_noise: float
    observation_range: tuple[float, ...]
    mujoco_episodes = math.inf
    healthy_reward = 0.0
    hidden_positions = 1
    """How many leading coordinates give the place on the floor, which is not observed."""
    max_observed_speed = jnp.inf

    def __init__(self, physics: str) -> None:
        model = self.scene()
        self._engine = make_engine(
            model, physics, frames=self.frames, iterations=4, ls_iterations=8
        )
        self.calls_host = physics == "mujoco"
        self._rest = model.qpos0.copy()
        low, high = model.actuator_ctrlrange.T.tolist()
        self.spec = EnvSpec(
            observation_names=position_names(model)[self.hidden_positions :]
            + velocity_names(model),
            action_names=action_names(model),
            action_low=tuple(low),
            action_high=tuple(high),
            dt=self.frames * model.opt.timestep,
            observation_range=self.observation_range,
        )

    def start(self, key: PRNGKeyArray) -> PhysicsState:
        offset, qvel = self.start_noise * self.draw_start(key, self._rest.size)
        return initial_state(self._rest + offset, qvel)

    def draw_start(self, key: PRNGKeyArray, size: int) -> Array:
        """Unscaled noise for the positions and for the velocities."""
        return jax.random.uniform(key, (2, size), minval=-1, maxval=1)

    def advance(self, physics: PhysicsState, control: Array) -> PhysicsState:
        # The floor is the same everywhere, and float32 loses digits far from the origin. So each
        # step starts there, and afterwards qpos[0] is the distance moved.
        centred = physics.replace(qpos=physics.qpos.at[: self.hidden_positions].set(0))
        return self._engine(centred, control)

    def observe(self, physics: PhysicsState) -> Array:
        qvel = jnp.clip(physics.qvel, -self.max_observed_speed, self.max_observed_speed)
        return jnp.concatenate([physics.qpos[self.hidden_positions :], qvel])

    def score(self, state: TaskState, action: Array, following: TaskState) -> tuple[Array, Array]:
        fallen = self.done_fn(state.observation, action, following.observation)
        speed = following.physics.qpos[0] / self.spec.dt
        cost = self.control_cost * jnp.sum(action**2)
        return speed + jnp.where(fallen, 0, self.healthy_reward) - cost, fallen

    def scene(self) -> mujoco.MjModel:
        package = Path(str(importlib.resources.files("gymnasium")))
        return load_model(package / "envs" / "mujoco" / "assets" / self.model_file)

    def poses(self, observations: np.ndarray) -> np.ndarray:
        """The place on the floor is the sum of the speeds."""
        shown = self._rest.size - self.hidden_positions
        speeds = observations[:, shown : self._rest.size]
        return np.hstack([self.spec.dt * speeds.cumsum(axis=0), observations[:, :shown]])


class UprightLocomotion(Locomotion):
    """A body that can fall, which ends the episode. Until then each step earns a bonus."""

    frames = 4
    control_cost = 1e-3
    start_noise = 5e-3
    healthy_reward = 1.0
    max_observed_speed = 10.0
    ends_early = True
