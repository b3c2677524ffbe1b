"""A trained ensemble as a world model."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.member import Member, bind
from fmrl_jax.dynamics.networks.protocols import PredictiveNetwork
from fmrl_jax.dynamics.rollouts import sample_path
from fmrl_jax.dynamics.runaways import without_runaway
from fmrl_jax.dynamics.stored_networks import describe_network, restore_network
from fmrl_jax.interfaces import DynamicsNetwork, Forecast, Params, State
from fmrl_jax.pytrees import Node


class Uncertainty(Node):
    """Variances along a forecast, in the user's units squared."""

    aleatoric: Float[ArrayLike, "horizon obs"]
    """What more data would not remove. For Gaussian networks it is their mean variance; for
    deterministic ones, the part of the validation error that is new at each step."""
    epistemic: Float[ArrayLike, "horizon obs"]
    """The members' disagreement."""


class Ensemble(FittedModel):
    """Networks trained side by side. A sample path, or a ``start``, follows one of them."""

    architecture: DynamicsNetwork = struct.field(pytree_node=False)
    """The members' network."""
    params: Params
    """The members' weights, stacked along the first axis. Those that a plain ``DynamicsNetwork``
    drew are under ``"network"``."""

    @property
    def members(self) -> int:
        """How many networks there are."""
        return len(jax.tree.leaves(self.params)[0])

    @property
    def history(self) -> int:
        """How many of the latest observations a forecast uses."""
        return self.architecture.history

    def uncertainty(
        self,
        observations: Float[ArrayLike, "context obs"],
        actions: Shaped[ArrayLike, "rows act"] | None = None,
        *,
        horizon: int,
    ) -> Uncertainty:
        """Tell the two kinds of uncertainty apart, along the members' mean paths.

        Args:
            observations: ``[context, obs]``, in the user's units.
            actions: ``[context - 1 + horizon, act]``, or None if there are none.
            horizon: How many steps to predict.

        Returns:
            The aleatoric and the epistemic variance, each ``[horizon, obs]``.
        """
        context, applied = self._standard_request(observations, actions, horizon, 1)
        standard = standard_uncertainty(self, context, applied, horizon)
        return jax.tree.map(lambda part: part * self.coordinates.observations.scale**2, standard)

    def start(
        self,
        key: PRNGKeyArray,
        observations: Float[ArrayLike, "context obs"],
        actions: Shaped[ArrayLike, "rows act"] | None = None,
        mask: Bool[Array, " context"] | None = None,
    ) -> State:
        """Draw a member, and let it read a context.

        Args:
            key: For the choice of the member.
            observations: ``[context, obs]``, in the user's units.
            actions: The ``[context - 1, act]`` actions between them, or None if there are none.
            mask: ``[context]``, false for the rows that pad a context in front.

        Returns:
            The state to ``step`` from.
        """
        return self._start(key, *self._standard_context(observations, actions), mask)

    def estimate(
        self,
        observations: Float[ArrayLike, "context obs"],
        actions: Shaped[ArrayLike, "rows act"] | None = None,
        mask: Bool[Array, " context"] | None = None,
    ) -> Float[Array, " obs"]:
        """Filter the last observation of a context.

        Args:
            observations: ``[context, obs]``, in the user's units.
            actions: The ``[context - 1, act]`` actions between them, or None if there are none.
            mask: ``[context]``, false for the rows that pad a context in front.

        Returns:
            The last observation ``[obs]``, less the noise that the rows before it reveal. Only a
            ``PredictiveNetwork`` shows its estimate; with any other, it is left as it is.
        """
        states = self._states(*self._standard_context(observations, actions), mask)
        mean = jax.vmap(self._network.observation)(states).mean(axis=0)
        return self._restore(observations, (mean,), None)[0]

    def member(self, index: Int[ArrayLike, ""]) -> "Ensemble":
        """Select one member of the ensemble.

        Stepping it costs ``1 / members`` of stepping the whole, which suits planning.

        Args:
            index: Which member, from 0. It may be traced.

        Returns:
            An ensemble of that one member, with the same scaling and calibration.
        """
        return self.replace(params=jax.tree.map(lambda x: jnp.asarray(x)[index][None], self.params))

    def to_stored(self) -> dict[str, Any]:
        """The fields to store; see ``runs.stored_form.HoldsNetwork``."""
        network, params = describe_network(self.architecture, self.params, self.schema)
        shared = {"coordinates": self.coordinates, "calibration": self.calibration}
        return shared | {"architecture": network, "params": params}

    @classmethod
    def from_stored(cls, fields: dict[str, Any], network: object) -> "Ensemble":
        """The ensemble again. ``network`` is the code of one that the folder only names."""
        stored = fields["architecture"], fields["params"], fields["coordinates"]
        return cls(fields["coordinates"], fields["calibration"], *restore_network(*stored, network))

    @property
    def _network(self) -> PredictiveNetwork:
        return bind(self.architecture, self.coordinates)

    def _member(self, params: Params, noisy: bool = True) -> Member:
        return Member(self._network, self.coordinates, params, noisy)

    def _states(self, context: Array, actions: Array | None, mask: Array | None) -> State:
        def one(params: Params) -> State:
            return self._member(params).start(jax.random.key(0), context, actions, mask)

        return jax.vmap(one)(self.params)

    def _start(
        self, key: PRNGKeyArray, context: Array, actions: Array | None, mask: Array | None = None
    ) -> State:
        index = 0 if self.members == 1 else jax.random.randint(key, (), 0, self.members)
        state = jax.tree.map(lambda leaf: leaf[index], self._states(context, actions, mask))
        return jnp.asarray(index, int), state

    def _step(self, key: PRNGKeyArray, state: State, action: Any) -> tuple[State, Array, Any]:
        index, inner = state

        def one(params: Params) -> Any:
            return self._member(params).step(key, inner, action)

        if self.members == 1:
            inner, observation, reward = one(jax.tree.map(lambda leaf: leaf[0], self.params))
        else:
            # Under vmap, running every member is a matrix product; gathering one's weights is not.
            steps = jax.vmap(one)(self.params)
            inner, observation, reward = jax.tree.map(lambda leaf: leaf[index], steps)
        return (index, inner), observation, reward

    def _paths(
        self, key: PRNGKeyArray, context: Array, actions: Any, horizon: int, num_samples: int
    ) -> Forecast:
        def path(noisy: bool, params: Params, key: PRNGKeyArray) -> Any:
            return sample_path(self._member(params, noisy), key, context, actions, horizon)

        means, rewards = jax.vmap(partial(path, False), (0, None))(self.params, key)
        mean, means = without_runaway(means)  # They start together and never wrap their angles.
        paths = means, rewards
        # Members take turns, from a random one on, so that few samples still cover them evenly.
        # The key comes from a split, so its bits are a draw already, and need no compiling.
        first = (jax.random.key_data(key)[-1] % self.members).astype(int)
        turns = (first + np.arange(num_samples)) % self.members
        chosen: tuple[Any, ...] = (turns,)
        if self._network.gaussian:
            keys = jax.random.split(key, (self.members, -(-num_samples // self.members)))
            paths = jax.vmap(jax.vmap(partial(path, True), (None, 0)))(self.params, keys)
            chosen = turns, np.arange(num_samples) // self.members
        samples, rewards = jax.tree.map(lambda leaf: leaf[chosen], paths)
        return Forecast(mean=mean, samples=samples, rewards=rewards)


@partial(jax.jit, static_argnums=3)
def standard_uncertainty(
    model: Ensemble, context: Array, actions: Any, horizon: int
) -> Uncertainty:
    """``Ensemble.uncertainty`` in standard units."""
    coordinates = model.coordinates
    applied = None if actions is None else actions[len(context) - 1 :]

    def predictions(params: Params) -> Any:
        member = model._member(params)
        state = member.start(jax.random.key(0), context, actions)
        features = coordinates.action_features(applied, (horizon,))
        return jax.lax.scan(member.predict, state, features)[1]

    means, log_stds = jax.tree.map(
        lambda leaf: leaf[..., : context.shape[1]], jax.vmap(predictions)(model.params)
    )
    epistemic = (coordinates.difference(means, means.mean(axis=0)) ** 2).mean(axis=0)
    if log_stds is None:
        steps = model.calibration.over(horizon)
        return Uncertainty(steps.noise**2 * (1 - steps.lasting), epistemic)
    return Uncertainty(jnp.exp(2 * log_stds).mean(axis=0), epistemic)
