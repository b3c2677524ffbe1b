"""What a ``DynamicsNetwork`` may offer beyond its four members. Each protocol is optional."""

from typing import Literal, NamedTuple, Protocol, Self

from jaxtyping import Array, Bool, Float, PyTree

from fmrl_jax.backend.columns import Precision
from fmrl_jax.capabilities import follows
from fmrl_jax.data.windows import Steps
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.interfaces import DynamicsNetwork, Params, State


class Prediction(NamedTuple):
    """A network's output for one step, in standard units.

    Attributes:
        mean: The next observation, followed by the reward if the coordinates have one.
        log_std: The logarithm of each one's deviation, or None from a deterministic network.
    """

    mean: Float[Array, " outputs"]
    log_std: Float[Array, " outputs"] | None


class Recorded(NamedTuple):
    """A part of a state through which no weight affects a later step, such as past actions.

    Gauss-Newton carries no derivatives for it, which saves time.
    """

    value: PyTree


class Identified(NamedTuple):
    """A part of a state that says which system this is. ``encode`` finds it, and steps keep it.

    A tracking controller reads it from the latest rows again for each action.
    """

    value: PyTree


class ReadsAnyLength(Protocol):
    """A Gaussian network whose ``encode`` takes any number of rows up to its history.

    It gets no padding where none is needed, and trains on contexts of all lengths. Its errors
    differ by orders of magnitude between them, so it trains by the Laplace likelihood, and
    calibration may leave its intervals wholly to its own variances.
    """

    @property
    def training_rows(self) -> int:
        """The longest context in training, which may be far shorter than the history."""


def training_rows(network: DynamicsNetwork) -> int:
    """The observations in the context of one of its training windows."""
    return network.training_rows if follows(network, ReadsAnyLength) else network.history


class StartsFromData(Protocol):
    """A network, after ``with_coordinates``, that finds some of its first weights in the data."""

    def starting_weights(self, steps: Steps) -> Params:
        """Any part of the tree that ``init`` gives, from NumPy steps in standard units."""


class HasLinearPart(Protocol):
    """A network, after ``with_coordinates``, that is a linear model plus a correction.

    Gauss-Newton trains that part first, and puts no decay on it.
    """

    def linear_part(self, params: Params) -> PyTree:
        """For each leaf of the weights, whether it belongs to the linear model."""


class UsesCoordinates(Protocol):
    """A network that makes use of the data's scales, ranges and angles."""

    def with_coordinates(self, coordinates: Coordinates) -> DynamicsNetwork:
        """Specialise the network to one data set. The library then calls only the result.

        Args:
            coordinates: Those of the training rows. Their arrays may be traced.

        Returns:
            A network with the same history. It need not be hashable.
        """


class PredictiveNetwork(DynamicsNetwork, Protocol):
    """A network that predicts its own reward and variances, and whose state holds an observation.

    The library calls ``predict`` in place of ``step``, and learns no reward of its own.
    """

    @property
    def gaussian(self) -> bool:
        """Whether ``predict`` gives deviations. Such a network trains by the likelihood."""

    @property
    def rollout(self) -> Literal["mean", "sampled"]:
        """Whether a Gaussian network's rollout goes on from the mean, or from a sample."""

    def predict(
        self, params: Params, state: State, action: Float[Array, " act"]
    ) -> tuple[State, Prediction]:
        """Apply one action, as ``step`` does.

        Args:
            params: From ``init``.
            state: From ``encode`` or from the step before.
            action: ``[act]``.

        Returns:
            The next state, and what is predicted of the step.
        """

    def observation(self, state: State) -> Float[Array, " obs"]:
        """Read the observation that a state stands for.

        Args:
            state: From ``encode`` or ``predict``.

        Returns:
            ``[obs]``, less any noise that the network has filtered out.
        """

    def with_observation(self, state: State, observation: Float[Array, " obs"]) -> State:
        """Move a state to another observation, such as a sample.

        Args:
            state: From ``encode`` or ``predict``.
            observation: ``[obs]``.

        Returns:
            The state with that observation, and the memory that it had.
        """


class ColumnNetwork(PredictiveNetwork, Protocol):
    """A network whose ``predict`` also takes a batch with one example in each column.

    A CPU trains it in that layout, which is faster there: see ``backend.columns``.
    """

    def with_precision(self, precision: Precision) -> Self:
        """The network with the factors of its matrix products rounded to this type."""

    def encode_columns(
        self,
        params: Params,
        observations: Float[Array, "batch history obs"],
        actions: Float[Array, "batch past act"],
        mask: Bool[Array, "batch history"],
    ) -> State:
        """``encode`` for a batch. The states come with the batch along their last axis."""
