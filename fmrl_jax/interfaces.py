"""The protocols that models, networks, tasks, policies and training methods follow.

Everything is written for one example and batched with ``jax.vmap``.
"""

from collections.abc import Mapping
from typing import Protocol, TypeAlias, runtime_checkable

from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, PyTree, Shaped

from fmrl_jax.pytrees import Node

State: TypeAlias = PyTree
"""Any pytree of arrays."""
Params: TypeAlias = PyTree
"""A network's weights: any pytree of arrays."""
Hparams: TypeAlias = Mapping[str, PyTree]
"""Rates and weights by name. They are traced, so one compiled program serves every value."""
Info: TypeAlias = dict[str, Array]
"""What a person wants to see of a training step, by name."""


class Forecast(Node):
    """What a ``WorldModel`` predicts.

    Attributes:
        mean: The mean path, ``[horizon, obs]``.
        samples: Whole paths of what will be observed, ``[samples, horizon, obs]``.
        rewards: The rewards along those paths, ``[samples, horizon]``, if the model has them.
    """

    mean: Float[ArrayLike, "horizon obs"]
    samples: Float[ArrayLike, "samples horizon obs"]
    rewards: Float[ArrayLike, "samples horizon"] | None = None


class Transition(Node):
    """One step of a task.

    Attributes:
        observation: What was observed, ``[obs]``.
        action: What was applied, ``[act]``.
        reward: A scalar.
        next_observation: The true successor, even across a reset, ``[obs]``.
        terminated: Whether the step reached a terminal state.
        truncated: Whether a time limit cut the episode off instead.
    """

    observation: Shaped[Array, "..."]
    action: Shaped[Array, "..."]
    reward: Float[Array, "..."]
    next_observation: Shaped[Array, "..."]
    terminated: Bool[Array, "..."]
    truncated: Bool[Array, "..."]


@runtime_checkable
class WorldModel(Protocol):
    """Anything that continues a trajectory."""

    def forecast(
        self,
        key: PRNGKeyArray,
        observations: Float[Array, "context obs"],
        actions: Shaped[Array, "rows act"] | None = None,
        *,
        horizon: int,
        num_samples: int = 32,
    ) -> Forecast:
        """Predict the observations that follow a context.

        Args:
            key: For the samples.
            observations: ``[context, obs]``, in the user's units.
            actions: ``[context - 1 + horizon, act]``, row t applied at observation t, or None if
                there are none.
            horizon: How many steps to predict.
            num_samples: How many paths to draw.

        Returns:
            The mean path, ``[horizon, obs]``, and the sample paths.
        """


@runtime_checkable
class Dynamics(Protocol):
    """A model that can advance one step at a time."""

    def start(
        self,
        key: PRNGKeyArray,
        observations: Float[Array, "context obs"],
        actions: Shaped[Array, "rows act"] | None = None,
    ) -> State:
        """Read a context.

        Args:
            key: For a random start, such as the choice of a member.
            observations: ``[context, obs]``, in the user's units.
            actions: The ``[context - 1, act]`` actions between them, or None if there are none.

        Returns:
            The state at the last observation.
        """

    def step(
        self, key: PRNGKeyArray, state: State, action: Shaped[Array, " act"] | None
    ) -> tuple[State, Array, Array | None]:
        """Apply one action.

        Args:
            key: For a random step.
            state: From ``start`` or from the step before.
            action: ``[act]``, or None if there are no actions.

        Returns:
            The next state, its observation ``[obs]``, and the reward, or None without one.
        """


@runtime_checkable
class DynamicsNetwork(Protocol):
    """An architecture for the members of an ensemble. It is hashable, and holds no weights.

    It works in standard units, where each column of the training rows has mean 0 and deviation 1.
    Discrete actions reach it one-hot, absent ones have size 0, and angles come unwrapped. The
    library adds the scaling, the members, the loss, the reward and the calibration.
    """

    @property
    def history(self) -> int:
        """How many of the latest observations ``encode`` reads."""

    def init(self, key: PRNGKeyArray, obs_size: int, act_size: int) -> Params:
        """Draw the weights of one member.

        Args:
            key: For the draw.
            obs_size: The length of an observation.
            act_size: The length of an action.

        Returns:
            Any pytree of arrays.
        """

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
            observations: ``[history, obs]``. The last one is always real.
            actions: The ``[history - 1, act]`` actions between them.
            mask: ``[history]``, false for the rows that pad a short context in front.

        Returns:
            The state at the last observation: any pytree of arrays.
        """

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


@runtime_checkable
class Env(Protocol):
    """A task. To be trained on or collected from, it also has ``spec``, an ``envs.EnvSpec``."""

    def reset(self, key: PRNGKeyArray) -> tuple[State, Array]:
        """Start an episode.

        Args:
            key: For a random start.

        Returns:
            The state, and its observation ``[obs]``.
        """

    def step(self, key: PRNGKeyArray, state: State, action: Array) -> tuple[State, Transition]:
        """Apply one action.

        Args:
            key: For a random step.
            state: From ``reset`` or from the step before.
            action: ``[act]``. A discrete action is an integer index of shape ``[1]``.

        Returns:
            The next state, and what happened in the step.
        """


@runtime_checkable
class Policy(Protocol):
    """A network, a planner, or both."""

    def reset(self, key: PRNGKeyArray) -> State:
        """Start an episode.

        Args:
            key: For a random start.

        Returns:
            The memory: any pytree, or None.
        """

    def act(self, key: PRNGKeyArray, memory: State, observation: Array) -> tuple[State, Array]:
        """Choose one action.

        Args:
            key: For a random choice.
            memory: From ``reset`` or from the call before.
            observation: ``[obs]``, in the task's units.

        Returns:
            The new memory, and the action ``[act]`` in the task's units.
        """


@runtime_checkable
class Learner(Protocol):
    """A training method. ``fmrl_jax.runs.train`` drives it.

    It may also follow the protocols of ``fmrl_jax.runs``, to validate between chunks of steps or
    to share one run among several devices.
    """

    def init(self, key: PRNGKeyArray, hparams: Hparams, data: PyTree) -> State:
        """Start one run.

        Args:
            key: From the run's seed.
            hparams: The run's rates and weights.
            data: What all runs share.

        Returns:
            The state before training.
        """

    def step(self, state: State, hparams: Hparams, data: PyTree) -> tuple[State, Info]:
        """Take one step of training.

        Args:
            state: From ``init`` or from the step before.
            hparams: The run's rates and weights.
            data: What all runs share.

        Returns:
            The next state, and scalars for the log. One that is not finite marks a divergence.
        """

    def export(self, state: State) -> PyTree:
        """Take the result out of a state.

        Args:
            state: From ``step``.

        Returns:
            The trained world model, policy or other predictor.
        """
