"""An ensemble that measures its members' disagreement as it steps."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.interfaces import State


class LockstepState(struct.PyTreeNode):
    members: Array
    disagreement: Array
    """Over the last step: the members' deviation, in typical changes of one step."""


class Lockstep(Ensemble):
    """Follows its leader. The others step from the leader's observation, with their own memory."""

    leader: Any

    @classmethod
    def of(cls, model: Ensemble, leader: Any) -> "Lockstep":
        return cls(model.coordinates, model.calibration, model.architecture, model.params, leader)

    def _start(self, key: PRNGKeyArray, context: Array, actions: Any, mask: Any = None) -> State:
        return LockstepState(self._states(context, actions, mask), jnp.zeros(()))

    def _step(self, key: PRNGKeyArray, state: State, action: Any) -> tuple[State, Array, Any]:
        size = len(self.schema.observations)
        starts = state.members.at[:, :size].set(state.members[self.leader, :size])
        members, *outputs = jax.vmap(lambda params, x: self._member(params).step(key, x, action))(
            self.params, starts
        )
        spread = members[:, :size].std(axis=0) / jnp.maximum(self.coordinates.step_scale, 1e-12)
        observation, reward = jax.tree.map(lambda leaf: leaf[self.leader], outputs)
        return LockstepState(members, jnp.sqrt(jnp.mean(spread**2))), observation, reward
