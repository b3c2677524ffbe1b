"""The DeepMind Control Suite's cart-pole swing-up."""

from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.envs.goals import cartpole_reward
from fmrl_jax.envs.physics.model import load_model, make_engine
from fmrl_jax.envs.physics.state import PhysicsState, initial_state
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.envs.tasks.base import MujocoTask


class CartpoleSwingup(MujocoTask):
    """The pole starts hanging down. Its angle is zero when it is upright."""

    spec = EnvSpec(
        observation_names=(
            "cart_position",
            "pole_cos",
            "pole_sin",
            "cart_velocity",
            "pole_velocity",
        ),
        action_names=("force",),
        action_low=(-1.0,),
        action_high=(1.0,),
        dt=0.01,
        observation_range=(3.75, 1.07, 2.0, 5.13, 11.5),
    )
    reward_fn = staticmethod(cartpole_reward)
    brief_episodes = 150
    mujoco_episodes = 1000

    def __init__(self, physics: str) -> None:
        model = self.scene()
        # The end of the rail is the only constraint, so from a cold start one Newton step is
        # exact and needs no line search.
        self._engine = make_engine(model, physics, iterations=1, ls_iterations=0)
        self.calls_host = physics == "mujoco"

    def start(self, key: PRNGKeyArray) -> PhysicsState:
        offset, qvel = 0.01 * jax.random.normal(key, (2, 2))
        return initial_state(jnp.array([0, jnp.pi]) + offset, qvel)

    def advance(self, physics: PhysicsState, control: Array) -> PhysicsState:
        return self._engine(physics, control)

    def observe(self, physics: PhysicsState) -> Array:
        position, angle = physics.qpos
        return jnp.stack([position, jnp.cos(angle), jnp.sin(angle), *physics.qvel])

    def scene(self) -> mujoco.MjModel:
        return load_model(Path(__file__).with_suffix(".xml"))

    def poses(self, observations: np.ndarray) -> np.ndarray:
        position, cos, sin = observations[:, :3].T
        return np.column_stack([position, np.arctan2(sin, cos)])
