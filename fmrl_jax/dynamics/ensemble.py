"""A trained ensemble as a world model."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.network import Architecture, Member
from fmrl_jax.dynamics.rollouts import check_request, sample_path
from fmrl_jax.interfaces import Forecast, State


class Uncertainty(struct.PyTreeNode):
    """Variances along a forecast, in the user's units squared."""

    aleatoric: Float[ArrayLike, "horizon obs"]
    """What more data would not remove. For Gaussian networks it is their mean variance; for
    deterministic ones, the part of the validation error that is new at each step."""
    epistemic: Float[ArrayLike, "horizon obs"]
    """The members' disagreement."""


class Ensemble(FittedModel):
    """Networks trained side by side. A sample path, or a ``start``, follows one of them."""

    architecture: Architecture = struct.field(pytree_node=False)
    params: Any
    """The members' weights, stacked along the first axis."""

    @property
    def members(self) -> int:
        return len(jax.tree.leaves(self.params)[0])

    @property
    def history(self) -> int:
        """How many of the latest observations a forecast uses."""
        return self.architecture.history

    def uncertainty(self, observations: Any, actions: Any = None, *, horizon: int) -> Uncertainty:
        """The two kinds of uncertainty apart, along the members' mean paths."""
        context, applied = self._standardise(observations, actions)
        check_request(context, applied, horizon, 1)
        standard = standard_uncertainty(self, context, applied, horizon)
        return jax.tree.map(lambda part: part * self.coordinates.observations.scale**2, standard)

    def start(
        self, key: PRNGKeyArray, observations: Any, actions: Any = None, mask: Any = None
    ) -> State:
        """See ``Dynamics``. ``mask`` marks the real rows of a context that is padded in front."""
        return self._start(key, *self._standard_context(observations, actions), mask)

    def estimate(self, observations: Any, actions: Any = None, mask: Any = None) -> Any:
        """The context's last observation, less the noise that the rows before it reveal."""
        states = self._states(*self._standard_context(observations, actions), mask)
        mean = states[:, : len(self.schema.observations)].mean(axis=0)
        return self._restore(observations, (mean,), None)[0]

    def member(self, index: Any) -> "Ensemble":
        """One member alone, which steps that many times faster. The index may be traced."""
        return self.replace(params=jax.tree.map(lambda x: jnp.asarray(x)[index][None], self.params))

    def _member(self, params: Any, noisy: bool = True) -> Member:
        return Member(self.architecture, self.coordinates, params, noisy)

    def _states(self, context: Array, actions: Any, mask: Any) -> Array:
        def one(params: Any) -> Array:
            return self._member(params).start(jax.random.key(0), context, actions, mask)

        return jax.vmap(one)(self.params)

    def _start(self, key: PRNGKeyArray, context: Array, actions: Any, mask: Any = None) -> State:
        if self.members == 1:
            return jnp.zeros((), int), self._states(context, actions, mask)[0]
        index = jax.random.randint(key, (), 0, self.members)
        return index, self._states(context, actions, mask)[index]

    def _step(self, key: PRNGKeyArray, state: State, action: Any) -> tuple[State, Array, Any]:
        index, inner = state

        def one(params: Any) -> Any:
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
        def path(noisy: bool, params: Any, key: PRNGKeyArray) -> Any:
            return sample_path(self._member(params, noisy), key, context, actions, horizon)

        paths = jax.vmap(partial(path, False), (0, None))(self.params, key)
        mean = paths[0].mean(axis=0)  # Members start together and never wrap their angles.
        # Members take turns, from a random one on, so that few samples still cover them evenly.
        # The key comes from a split, so its bits are a draw already, and need no compiling.
        first = (jax.random.key_data(key)[-1] % self.members).astype(int)
        turns = (first + np.arange(num_samples)) % self.members
        chosen: tuple[Any, ...] = (turns,)
        if self.architecture.gaussian:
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

    def predictions(params: Any) -> Any:
        member = model._member(params)
        state = member.start(jax.random.key(0), context, actions)
        return jax.lax.scan(
            member.advance, state, coordinates.action_features(applied, (horizon,))
        )[1]

    means, log_stds = jax.tree.map(
        lambda leaf: leaf[..., : context.shape[1]], jax.vmap(predictions)(model.params)
    )
    epistemic = (coordinates.difference(means, means.mean(axis=0)) ** 2).mean(axis=0)
    if log_stds is None:
        steps = model.calibration.over(horizon)
        return Uncertainty(steps.noise**2 * (1 - steps.lasting), epistemic)
    return Uncertainty(jnp.exp(2 * log_stds).mean(axis=0), epistemic)
