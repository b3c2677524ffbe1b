"""Small tasks that the tests make for themselves."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest

from fmrl_jax.envs import EnvSpec
from fmrl_jax.interfaces import Transition

ARM = """
<mujoco>
  <option timestep="0.01"><flag contact="disable" energy="enable"/></option>
  <default><geom type="capsule" fromto="0 0 0 0 0 -0.4" size="0.03"/><joint axis="0 1 0"/></default>
  <worldbody>
    <body><joint name="shoulder" damping="0.5"/><geom/>
      <body pos="0 0 -0.4"><joint name="elbow" range="0 90" damping="0.05"/><geom/></body>
    </body>
  </worldbody>
  <actuator>
    <motor name="drive" joint="shoulder" ctrlrange="0 20"/>
    <general joint="elbow" dyntype="filter" dynprm="0.05" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
"""


@dataclasses.dataclass
class Countdown:
    """Somebody else's task: unhashable, with a bare state and a discrete action.

    It observes the steps left and a label of the episode. It terminates when none are left.
    """

    spec = EnvSpec(
        observation_names=("left", "label"), action_names=("choice",), num_actions=3, max_steps=30
    )

    def reset(self, key):
        state = jax.random.uniform(key, (2,)) * jnp.array([40, 1])
        state = state.at[0].set(jnp.floor(state[0]) + 1)
        return state, state

    def step(self, key, state, action):
        following = state.at[0].add(-1)
        reward = jax.random.uniform(key)
        return following, Transition(
            state, action, reward, following, following[0] == 0, jnp.array(False)
        )


@pytest.fixture(scope="session")
def countdown():
    return Countdown()


@pytest.fixture(scope="session")
def arm_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "arm.xml"
    path.write_text(ARM)
    return path
