"""Control from recordings alone (Benechehab 2026, section 3.6.3): SAC inside a fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from fmrl_jax.agents.branches import count_imagined, imagine, imagined_buffer
from fmrl_jax.agents.networks import Encoder
from fmrl_jax.agents.policies import ActorValue
from fmrl_jax.agents.soft_update import DEFAULTS, HPARAM_NAMES, SoftAgent
from fmrl_jax.backend.batching import when
from fmrl_jax.data import Trajectories
from fmrl_jax.data.replay import Replay
from fmrl_jax.dynamics import Ensemble, Simulation
from fmrl_jax.envs.traits import StepFunction
from fmrl_jax.interfaces import Hparams, Info
from fmrl_jax.planning import GuidedMPC
from fmrl_jax.pytrees import Node
from fmrl_jax.runs.protocols import Phase
from fmrl_jax.settings import freeze

IMAGINED_FOR_EACH_UPDATE = 32


class OfflineData(Node):
    """The ``data`` of an ``OfflineLearner``: the recordings, their models and the action bounds."""

    recorded: Replay
    models: Ensemble
    """Stacked along a first axis."""
    low: Array
    high: Array

    @classmethod
    def from_trajectories(
        cls,
        data: Trajectories,
        models: Sequence[Ensemble],
        low: Sequence[float] | Float[ArrayLike, " act"],
        high: Sequence[float] | Float[ArrayLike, " act"],
    ) -> "OfflineData":
        """Put recordings and models of them together.

        Args:
            data: The recordings. Rollouts start from their observations.
            models: One or more ensembles of one architecture. A run's hparam ``model`` picks one.
            low: The lower bound of each action, ``[act]``. Measured inputs have none.
            high: The upper bound of each action, ``[act]``.

        Returns:
            The data for ``fmrl_jax.runs.train``.
        """
        # Calibration serves forecasts only, and its length may differ between models.
        short = [model.replace(calibration=model.calibration.over(1)) for model in models]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *short)
        bounds = (jnp.array(ends, float) for ends in (low, high))
        return cls(Replay.from_trajectories(data), stacked, *bounds)


class OfflineState(Node):
    """The state of an ``OfflineLearner``."""

    key: PRNGKeyArray
    count: Array
    simulation: Simulation
    discount: Array
    agent: SoftAgent
    imagined: Replay


@dataclass(frozen=True, kw_only=True)
class OfflineLearner:
    """The ``Learner`` of a ``GuidedMPC``, on ``OfflineData``. A step is one update of SAC.

    Its hparams, all optional, are SAC's, the place of its ``model`` in the data, and the
    ``penalty`` on the members' disagreement.
    """

    reward_fn: StepFunction | None = None
    """By default the model's learned reward."""
    done_fn: StepFunction | None = None
    """Whether a step terminates its episode. By default none does."""
    hidden: tuple[int, ...] = (64, 64)
    """The sizes of the hidden layers of the actor and the critics."""
    layer_norm: bool = True
    """Normalise the critics' layers."""
    batch_size: int = 256
    """Transitions in each update."""
    branches: int = 64
    """Rollouts of the model that start together, from recorded states."""
    branch_length: int = 20
    """Steps in each of them."""
    horizon: int = 20
    """Steps that the exported policy looks ahead, before the critics take over."""
    candidates: int = 32
    """Its rollouts of the actor for each action."""
    elites: float = 0.25
    """The share of them whose first actions are averaged."""
    particles: int | None = None
    """Rollouts of each candidate; by default one for each member."""

    hparam_names = (*HPARAM_NAMES, "model", "penalty")

    def __post_init__(self) -> None:
        freeze(self)

    def init(self, key: PRNGKeyArray, hparams: Hparams, data: OfflineData) -> OfflineState:
        """Start one run.

        Args:
            key: From the run's seed.
            hparams: The run's rates.
            data: The recordings and their models.

        Returns:
            An untrained agent, with its model and an empty buffer for its rollouts.
        """
        key, agent_key = jax.random.split(key)
        model = jax.tree.map(lambda leaf: leaf[hparams.get("model", 0)], data.models)
        coordinates, schema = model.coordinates, model.schema
        scaler = jax.tree.map(
            lambda observed, applied: jnp.append(observed, applied[len(schema.controls) :]),
            coordinates.observations,
            coordinates.actions,
        )
        seen = schema.observations + schema.inputs
        encoder = Encoder.create(seen, schema.angles, scaler.offset, scaler.scale)
        bounds = data.low, data.high
        sizes = model.members, self.branches, self.branch_length, len(schema.inputs)
        return OfflineState(
            key=key,
            count=jnp.zeros((), jnp.int32),
            simulation=Simulation(model, self.reward_fn, self.done_fn, hparams.get("penalty")),
            discount=jnp.asarray({**DEFAULTS, **hparams}["discount"], float),
            agent=SoftAgent.create(
                agent_key, hparams, encoder, bounds, self.hidden, self.layer_norm
            ),
            imagined=imagined_buffer(data.recorded, *sizes),
        )

    def step(
        self, state: OfflineState, hparams: Hparams, data: OfflineData
    ) -> tuple[OfflineState, Info]:
        """Make new rollouts if they are due, and update SAC once.

        Args:
            state: From ``init`` or from the step before.
            hparams: The run's rates.
            data: The recordings and their models.

        Returns:
            The next state, and SAC's losses with the batch's mean ``imagined_reward``.
        """
        return self._step(state, hparams, data, state.count % self._branch_every(data) == 0)

    def phases(self, step: int, data: OfflineData) -> tuple[Phase, ...]:
        """A step with new rollouts or without, for an accelerator."""
        due = step % self._branch_every(data) == 0
        return (Phase(due, partial(self._step, due=due)),)

    def export(self, state: OfflineState) -> GuidedMPC:
        """Take the policy out of a state.

        Args:
            state: From ``step``.

        Returns:
            The planner that the actor and the critics guide. Its ``policy`` is the actor alone.
        """
        actor = state.agent.actor
        return GuidedMPC(
            state.simulation,
            actor,
            ActorValue(actor, state.agent.critics),
            state.discount,
            self.horizon,
            self.candidates,
            self.elites,
            self.particles,
        )

    def _step(
        self, state: OfflineState, hparams: Hparams, data: OfflineData, due: Array | bool
    ) -> tuple[OfflineState, Info]:
        key, branch_key, batch_key, noise_key = jax.random.split(state.key, 4)

        def branch(imagined: Replay) -> Replay:
            sizes, actor = (self.branches, self.branch_length), state.agent.actor
            return imagined.add(imagine(branch_key, state.simulation, actor, data.recorded, *sizes))

        imagined = when(due, branch, state.imagined)
        batch = imagined.sample(batch_key, self.batch_size)
        agent = state.agent.update(noise_key, batch, hparams)
        state = state.replace(key=key, count=state.count + 1, agent=agent, imagined=imagined)
        return state, agent.info | {"imagined_reward": batch.reward.mean()}

    def _branch_every(self, data: OfflineData) -> int:
        members = jax.tree.leaves(data.models.params)[0].shape[1]
        made = count_imagined(members, self.branches, self.branch_length)
        return -(-made // IMAGINED_FOR_EACH_UPDATE)
