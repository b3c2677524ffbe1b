"""The network ``state-space``: linear dynamics in a latent state, plus a small perceptron."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from fmrl_jax.backend.small_products import row_at, small_product
from fmrl_jax.data.windows import Steps, interpolated_observations
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.networks.protocols import Prediction, Recorded
from fmrl_jax.dynamics.subspace import LinearModel, Signals, identify, usable_lags
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Params
from fmrl_jax.settings import check_settings, freeze

FAR = 30.0
"""Where a state variable is held if it runs away, in its own standard deviations."""
REWARD_UNITS = 12
_NETWORK = ("hidden", "head")


class State(NamedTuple):
    latent: Float[Array, " order"]
    levels: Float[Array, " integrators"]
    waiting: Recorded
    """The latest actions, ``[longest delay, act]`` with the newest first."""
    observation: Recorded


@dataclass(frozen=True, kw_only=True)
class StateSpace:
    """A ``DynamicsNetwork`` for machines that are nearly linear and only partly measured.

    The latent state follows ``x' = Ax + Bu + f(x, u)``, and the observation is ``Cx' + g(x')``,
    where f and g each have one layer of tanh units. The state is estimated as by a Kalman filter:
    the model steps through the context, and a learned gain corrects it at each row. It follows
    ``UsesCoordinates``, and starts from a linear model that subspace identification finds.

    Attributes:
        order: How many latent variables there are.
        units: How many tanh units f has. g has a quarter as many. With 0 the model is linear.
        history: The observations that the state is estimated from.
        delays: For each action, the steps of dead time before it acts. By default none.
        integrators: The places of the observations that add up a rate, and that nothing depends
            on. Those of the data's coordinates count too.
    """

    order: int = 4
    units: int = 12
    history: int = 32
    delays: tuple[int, ...] = ()
    integrators: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        freeze(self)
        check_settings(self, units=(0, 4096), delays=(0, 4096), integrators=(0, 10**6))

    def with_coordinates(self, coordinates: Coordinates) -> "ScaledStateSpace":
        """Specialise the network to one data set.

        Args:
            coordinates: Those of the training rows.

        Returns:
            The network that knows the data's typical steps, feedthrough and integrators.
        """
        return ScaledStateSpace(self, coordinates)

    def init(self, key: PRNGKeyArray, obs_size: int, act_size: int) -> Params:
        """Draw the weights, for data of which nothing is known.

        Args:
            key: For the draw.
            obs_size: The length of an observation.
            act_size: The length of an action.

        Returns:
            The weights of a stable linear model, with f and g at zero.
        """
        return self._unscaled(obs_size).init(key, obs_size, act_size)

    def encode(
        self,
        params: Params,
        observations: Float[Array, "history obs"],
        actions: Float[Array, "past act"],
        mask: Bool[Array, " history"],
    ) -> State:
        """Estimate the state from the latest rows.

        Args:
            params: From ``init``.
            observations: ``[history, obs]``.
            actions: ``[history - 1, act]``.
            mask: ``[history]``, false for the rows to ignore.

        Returns:
            The latent variables ``[order]``, with the integrators' levels and the delayed actions.
        """
        return self._unscaled(observations.shape[1]).encode(params, observations, actions, mask)

    def step(
        self, params: Params, state: State, action: Float[Array, " act"]
    ) -> tuple[State, Float[Array, " obs"]]:
        """Apply one action.

        Args:
            params: From ``init``.
            state: From ``encode`` or from the step before.
            action: ``[act]``.

        Returns:
            The next state, and its observation ``[obs]``.
        """
        return self._unscaled(len(state.observation.value)).step(params, state, action)

    def _unscaled(self, size: int) -> "ScaledStateSpace":
        return self.with_coordinates(Coordinates.neutral(size))


@dataclass(frozen=True, eq=False)
class ScaledStateSpace:
    """A ``StateSpace`` on one data set: a ``PredictiveNetwork`` with a linear part.

    The output of an integrator is its change in one step, in units of the typical change. An
    angle that wraps must be one, and ``fit`` makes it so; any other is taken as it is.
    """

    sizes: StateSpace
    coordinates: Coordinates
    gaussian: bool = False
    rollout: Literal["mean", "sampled"] = "mean"

    @property
    def history(self) -> int:
        return self.sizes.history

    def init(self, key: PRNGKeyArray, obs_size: int, act_size: int) -> Params:
        order, units = self.sizes.order, self.sizes.units
        direct = act_size // 2 * self.coordinates.feedthrough
        driving = act_size - direct
        if len(self.sizes.delays) not in (0, driving) or any(self._places >= obs_size):
            raise InputError(
                f"The data has {obs_size} observations and {driving} actions. Give `delays` one "
                "number for each action, and `integrators` places among the observations."
            )
        blocks = {
            "transition": (order + driving, units, order),
            "output": (order + direct, -(-units // 4), obs_size),
        }
        if self.coordinates.rewards is not None:
            blocks["reward"] = (order + obs_size + driving, REWARD_UNITS, 1)
        # One draw serves all, since each adds to the time of compiling.
        counts = [(inputs + 1) * hidden for inputs, hidden, _ in blocks.values()]
        *draws, drive = jnp.split(
            jax.random.normal(key, (sum(counts) + driving * order,)), list(accumulate(counts))
        )
        params: dict[str, Any] = {
            name: {
                "linear": jnp.zeros((inputs + 1, outputs)),
                "hidden": 0.7 * draw.reshape(inputs + 1, hidden) / np.sqrt(inputs + 1),
                "head": jnp.zeros((hidden, outputs)),
            }
            for (name, (inputs, hidden, outputs)), draw in zip(blocks.items(), draws, strict=True)
        }
        # The first variables are the observations, and all of them fade.
        fading = -np.diag(np.linspace(0.05, 0.5, order))
        params["transition"]["linear"] = jnp.vstack(
            [fading, 0.1 * drive.reshape(driving, order), np.zeros((1, order))]
        )
        params["output"]["linear"] = jnp.eye(order + direct + 1, obs_size).at[order:].set(0)
        guess = jnp.eye(obs_size + 1, order).at[-1].set(0)
        return params | {"gain": 0.5 * jnp.eye(obs_size, order), "guess": guess}

    def starting_weights(self, steps: Steps) -> Params:
        signals, order = self.signals(steps), self.sizes.order
        if usable_lags(signals) < 1:
            return {}
        (model,) = identify(signals, [order])
        return self._weights_of(model)

    def linear_part(self, params: Params) -> Params:
        return jax.tree.map_with_path(lambda path, _: path[-1].key not in _NETWORK, params)

    def signals(self, steps: Steps) -> Signals:
        """What the latent dynamics see of these steps, which are on the host."""
        actions = np.asarray(self.coordinates.action_features(steps.actions, steps.first.shape))
        driving, direct = self._split(actions.astype(np.float64))
        index = np.arange(len(driving))[:, None]
        rows = np.maximum(index - np.array(self.sizes.delays or 0), steps.first[:, None])
        before, later = interpolated_observations(steps), np.asarray(steps.next_observations)
        outputs = self._outputs(before, later).astype(np.float64)
        driving = np.take_along_axis(driving, rows, axis=0)
        return Signals(driving, direct, outputs, np.asarray(steps.first), np.asarray(steps.last))

    def encode(self, params: Params, observations: Array, actions: Array, mask: Array) -> State:
        first, last = mask.argmax(), observations[-1]
        outputs = self._outputs(observations[:-1], observations[1:])
        # An integrator's rate shows only in the step after it.
        alone = jnp.where(
            np.isin(np.arange(len(last)), self._places),
            row_at(outputs, first),
            row_at(observations, first),
        )
        # The first action that is known is taken to have been held until then.
        opening = row_at(actions, first)
        waiting = jnp.tile(self._split(opening)[0], (max(self.sizes.delays, default=0), 1))

        def correct(carry: Any, row: tuple[Array, Array, Array]) -> tuple[Any, None]:
            action, output, real = row
            latent, waiting, expected = self._advance(params, carry[0], carry[1], action)
            latent = jnp.clip(latent + small_product(output - expected, params["gain"]), -FAR, FAR)
            return jax.tree.map(
                lambda *both: jnp.where(real, *both), (latent, waiting), carry
            ), None

        start = small_product(jnp.append(alone, 1.0), params["guess"]), waiting
        (latent, waiting), _ = jax.lax.scan(correct, start, (actions, outputs, mask[:-1]))
        return State(latent, last[self._places], Recorded(waiting), Recorded(last))

    def step(self, params: Params, state: State, action: Array) -> tuple[State, Array]:
        latent, waiting, observation = self._advance(
            params, state.latent, state.waiting.value, action
        )
        places = self._places
        levels = (
            state.levels + jnp.asarray(self.coordinates.step_scale)[places] * observation[places]
        )
        observation = observation.at[places].set(levels) if len(places) else observation
        return State(latent, levels, Recorded(waiting), Recorded(observation)), observation

    def predict(self, params: Params, state: State, action: Array) -> tuple[State, Prediction]:
        following, mean = self.step(params, state, action)
        if self.coordinates.rewards is not None:
            # The reward's error must not bend the dynamics.
            seen = jax.lax.stop_gradient((state.latent, jnp.clip(mean, -FAR, FAR)))
            mean = jnp.append(mean, _block(params["reward"], *seen, self._split(action)[0]))
        return following, Prediction(mean, None)

    def observation(self, state: State) -> Array:
        return state.observation.value

    def with_observation(self, state: State, observation: Array) -> State:
        """Only an integrator's level can be moved. The latent state keeps to its own path."""
        return state._replace(levels=observation[self._places])

    @property
    def _integrators(self) -> list[int]:
        return sorted({*self.sizes.integrators, *self.coordinates.integrators})

    @property
    def _places(self) -> np.ndarray:
        return np.array(self._integrators, int)

    def _split(self, action: Any) -> tuple[Any, Any]:
        """The action of this row, and with feedthrough that of the next."""
        edge = action.shape[-1] // (1 + self.coordinates.feedthrough)
        return action[..., :edge], action[..., edge:]

    def _outputs(self, before: Any, after: Any) -> Any:
        if not self._integrators:
            return after
        xp, coordinates = after.__array_namespace__(), self.coordinates
        rates = coordinates.difference(after, before) / xp.maximum(coordinates.step_scale, 1e-12)
        return xp.where(np.isin(np.arange(coordinates.size), self._places), rates, after)

    def _advance(
        self, params: Params, latent: Array, waiting: Array, action: Array
    ) -> tuple[Array, Array, Array]:
        driving, direct = self._split(action)
        if len(waiting):
            line = jnp.vstack([driving, waiting])
            driving, waiting = line[self.sizes.delays, np.arange(len(driving))], line[:-1]
        latent = jnp.clip(latent + _block(params["transition"], latent, driving), -FAR, FAR)
        return latent, waiting, _block(params["output"], latent, direct)

    def _weights_of(self, model: LinearModel) -> Params:
        change = model.transition - np.eye(*model.transition.shape)
        linear = {"transition": {"linear": change}, "output": {"linear": model.output}}
        return linear | {"gain": model.gain, "guess": model.guess}


def _block(weights: Params, *inputs: Array) -> Array:
    """A linear map, plus a layer of tanh units."""
    x = jnp.concatenate([*inputs, jnp.ones(1)])
    units = jnp.tanh(small_product(x, weights["hidden"]))
    return small_product(x, weights["linear"]) + small_product(units, weights["head"])
