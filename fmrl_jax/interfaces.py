"""The protocols that models, tasks, policies and training methods follow.

Everything is written for one example and batched with ``jax.vmap``.
"""

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias, runtime_checkable

from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped

State: TypeAlias = Any
"""Any pytree."""
Hparams: TypeAlias = Mapping[str, Any]
"""Rates and weights by name. They are traced, so one compiled program serves every value."""
Info: TypeAlias = dict[str, Array]
"""What a person wants to see of a training step, by name."""


class Forecast(struct.PyTreeNode):
    """A mean path, and whole sample paths of what will be observed, with their rewards."""

    mean: Float[ArrayLike, "horizon obs"]
    samples: Float[ArrayLike, "samples horizon obs"]
    rewards: Float[ArrayLike, "samples horizon"] | None = None


class Transition(struct.PyTreeNode):
    """One step of a task. ``next_observation`` is the true successor, even across a reset."""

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
        observations: Any,
        actions: Any = None,
        *,
        horizon: int,
        num_samples: int = 32,
    ) -> Forecast:
        """Predict the ``horizon`` observations that follow the context.

        ``observations`` is ``[context, obs]``, in the user's units. ``actions`` is
        ``[context - 1 + horizon, act]``, row t applied at observation t, or None if there are none.
        """


@runtime_checkable
class Dynamics(Protocol):
    """A model that can advance one step at a time."""

    def start(self, key: PRNGKeyArray, observations: Any, actions: Any = None) -> State:
        """The state after ``[context, obs]`` observations and ``[context - 1, act]`` actions."""

    def step(
        self, key: PRNGKeyArray, state: State, action: Any
    ) -> tuple[State, Array, Array | None]:
        """The next state, its observation, and the reward if the model has one."""


@runtime_checkable
class Env(Protocol):
    """A task. A discrete action is an integer index of shape ``[1]``."""

    def reset(self, key: PRNGKeyArray) -> tuple[State, Array]:
        """A fresh start and its observation."""

    def step(self, key: PRNGKeyArray, state: State, action: Array) -> tuple[State, Transition]:
        """Apply one action."""


@runtime_checkable
class Policy(Protocol):
    """A network, a planner, or both."""

    def reset(self, key: PRNGKeyArray) -> State:
        """The memory at the start of an episode."""

    def act(self, key: PRNGKeyArray, memory: State, observation: Array) -> tuple[State, Array]:
        """The new memory and an action in the task's units."""


@runtime_checkable
class Learner(Protocol):
    """A training method. ``fmrl_jax.runs.train`` drives it.

    ``data`` is shared by all runs. Three further attributes are optional:

    - ``validate(state, hparams, data) -> (state, info)`` is called after each chunk of steps.
      Training ends early once ``info["stopped"]`` is true everywhere.
    - ``resume(state, hparams, data) -> state`` is called on a state restored from a checkpoint.
    - ``member_axes`` declares independent members, so that one run can fill several devices. It is
      a prefix of the state, as ``vmap``'s ``in_axes``: 0 where the first axis counts members, and
      None elsewhere. ``step`` and ``validate`` then take any number of members, and every value
      of their info has the members first.
    """

    def init(self, key: PRNGKeyArray, hparams: Hparams, data: Any) -> State:
        """The state before training."""

    def step(self, state: State, hparams: Hparams, data: Any) -> tuple[State, Info]:
        """One step of training."""

    def export(self, state: State) -> Any:
        """The trained world model, policy or other predictor."""
