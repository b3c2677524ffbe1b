"""Gymnasium's Pendulum-v1, in pure JAX."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.envs.goals import pendulum_reward
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.envs.tasks.base import Task

_GRAVITY = 10.0
_DT = 0.05
_MAX_SPEED = 8.0
_MAX_TORQUE = 2.0
_SCENE = """<mujoco><worldbody>
  <light pos="0 -2 3" dir="0 2 -3"/><camera pos="0 -3 0" xyaxes="1 0 0 0 0 1"/>
  <body><joint axis="0 -1 0"/><geom type="capsule" size="0.06" fromto="0 0 0 0 0 1"/></body>
</worldbody></mujoco>"""


class Pendulum(Task):
    """A rod, by default of unit mass and length. Its state is its angle from upright, and speed."""

    spec = EnvSpec(
        observation_names=("cos", "sin", "velocity"),
        action_names=("torque",),
        action_low=(-_MAX_TORQUE,),
        action_high=(_MAX_TORQUE,),
        max_steps=200,
        dt=_DT,
        observation_range=(2.0, 2.0, 16.0),
    )
    reward_fn = staticmethod(pendulum_reward)
    factor_parts: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "mass": (),
        "length": (),
        "gravity": (),
    }

    def __init__(self, mass: Any = 1, length: Any = 1, gravity: Any = 1) -> None:
        self._pull, self._inertia = _GRAVITY * gravity / (2 * length), mass * length**2

    def with_factors(self, factors: Mapping[str, Array]) -> "Pendulum":
        return Pendulum(**factors)

    def start(self, key: PRNGKeyArray) -> Float[Array, " 2"]:
        return jnp.array([jnp.pi, 1]) * jax.random.uniform(key, (2,), minval=-1, maxval=1)

    def advance(self, physics: Float[Array, " 2"], control: Array) -> Float[Array, " 2"]:
        angle, speed = physics
        acceleration = 3 * (self._pull * jnp.sin(angle) + control[0] / self._inertia)
        speed = jnp.clip(speed + _DT * acceleration, -_MAX_SPEED, _MAX_SPEED)
        return jnp.stack([angle + _DT * speed, speed])

    def observe(self, physics: Float[Array, " 2"]) -> Array:
        angle, speed = physics
        return jnp.stack([jnp.cos(angle), jnp.sin(angle), speed])

    def scene(self) -> Any:
        import mujoco  # Only a film needs it.

        return mujoco.MjModel.from_xml_string(_SCENE)

    def poses(self, observations: np.ndarray) -> np.ndarray:
        return np.arctan2(observations[:, 1:2], observations[:, :1])
