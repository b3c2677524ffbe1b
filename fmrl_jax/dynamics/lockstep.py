"""Models whose members step together, so that their disagreement can be measured."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.interfaces import Dynamics, State


class HasMembers(Protocol):
    """A ``Dynamics`` that is an ensemble. Planners and agents let its members take turns."""

    @property
    def members(self) -> int: ...

    def member(self, index: Int[Array, ""]) -> Dynamics:
        """One of them, by an index that may be traced."""


class LockstepState(struct.PyTreeNode):
    members: State
    disagreement: Float[Array, ""]
    """The deviation among the members' changes in the last step, over all dimensions."""


class Lockstep(Ensemble):
    """Follows its leader. The others step from the leader's observation, with their own memory.

    The disagreement is measured in typical changes of one step.
    """

    leader: Int[Array, ""]

    @classmethod
    def of(cls, model: Ensemble, leader: Int[Array, ""]) -> "Lockstep":
        return cls(model.coordinates, model.calibration, model.architecture, model.params, leader)

    def _start(
        self, key: PRNGKeyArray, context: Array, actions: Array | None, mask: Array | None = None
    ) -> State:
        return LockstepState(self._states(context, actions, mask), jnp.zeros(()))

    def _step(self, key: PRNGKeyArray, state: State, action: Any) -> tuple[State, Array, Any]:
        observed = jax.vmap(self._network.observation)
        shared = observed(state.members)[self.leader]
        starts = jax.vmap(self._network.with_observation, (0, None))(state.members, shared)
        members, *outputs = jax.vmap(lambda params, x: self._member(params).step(key, x, action))(
            self.params, starts
        )
        unit = jnp.maximum(self.coordinates.step_scale, 1e-12)
        disagreement = _disagreement((observed(members) - observed(starts)) / unit)
        observation, reward = jax.tree.map(lambda leaf: leaf[self.leader], outputs)
        return LockstepState(members, disagreement), observation, reward


class OwnLockstep(struct.PyTreeNode):
    """The same for any model with members. Each keeps to its own path, in the user's units."""

    model: HasMembers
    leader: Int[Array, ""]

    def start(self, key: PRNGKeyArray, observations: Array, *rest: Array | None) -> State:
        def one(index: Array) -> State:
            return self.model.member(index).start(key, observations, *rest), observations[-1]

        return LockstepState(jax.vmap(one)(jnp.arange(self.model.members)), jnp.zeros(()))

    def step(self, key: PRNGKeyArray, state: State, action: Any) -> tuple[State, Array, Any]:
        inner, before = state.members
        inner, after, rewards = jax.vmap(lambda i, x: self.model.member(i).step(key, x, action))(
            jnp.arange(self.model.members), inner
        )
        observation, reward = jax.tree.map(lambda leaf: leaf[self.leader], (after, rewards))
        return LockstepState((inner, after), _disagreement(after - before)), observation, reward


def _disagreement(changes: Float[Array, "members obs"]) -> Float[Array, ""]:
    return jnp.sqrt(changes.var(axis=0).mean())
