"""Training an ensemble by the multi-step loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from fmrl_jax.backend.batching import LARGE_ARRAY, map_members
from fmrl_jax.backend.columns import Precision
from fmrl_jax.capabilities import follows
from fmrl_jax.data.windows import Steps, Window
from fmrl_jax.dynamics.batch_loss import batch_loss
from fmrl_jax.dynamics.calibration import Calibration
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.loss import horizon_weights, multistep_loss
from fmrl_jax.dynamics.member import Member, bind, new_params
from fmrl_jax.dynamics.networks.lookup import check_network, make_network, name_of
from fmrl_jax.dynamics.networks.mlp import MLP
from fmrl_jax.dynamics.networks.protocols import ReadsAnyLength, training_rows
from fmrl_jax.dynamics.optimisers import WARM_UP, make_optimiser
from fmrl_jax.dynamics.settings import MLP_ONLY
from fmrl_jax.dynamics.training_data import TrainingData
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import DynamicsNetwork, Hparams, Info, Params
from fmrl_jax.settings import check_settings, freeze, refuse_idle

DEFAULTS = {"beta": 1.0, "learning_rate": 1e-2, "weight_decay": 1e-2}
BOOTSTRAP_BLOCKS = 1024
"""Members resample blocks of time: neighbouring windows overlap, so single ones differ little."""
SHORT_CONTEXT_SHARE = 0.125
"""The share of training windows whose context is cut short, so that any length works later."""


class MemberState(struct.PyTreeNode):
    key: PRNGKeyArray
    count: Int[Array, ""]
    blocks: Int[Array, " blocks"]
    params: Params
    optimiser: optax.OptState
    best_params: Params
    best_error: Array
    stale: Int[Array, ""]
    """How many validations have passed since the best one."""
    objective: PyTree = None
    """What an objective learns in addition to the weights."""


class EnsembleState(struct.PyTreeNode):
    coordinates: Any
    members: Any
    """A ``MemberState`` with the members first."""


@dataclass(frozen=True, kw_only=True)
class EnsembleLearner:
    """The ``Learner`` of an ``Ensemble``, on ``TrainingData``.

    Its hparams, all optional, are ``learning_rate``, ``weight_decay``, ``beta`` or free
    ``weights``, and ``decay_steps``. Given the last, the learning rate falls over that many steps,
    and the loss reaches its full horizon only after 30% of them. ``start``, ``[members, weights]``,
    gives the first weights in the order of ``ravel_pytree``; those that are NaN are drawn. Training
    ends once every member's best validation error is above ``bar``, which has a value for each
    equal share of ``decay_steps``.

    Attributes:
        network: The members' architecture, as an object or a name. By default it is an ``MLP``
            made from ``hidden``, ``activation``, ``history``, ``loss`` and ``rollout``. Any other
            brings its own history, and those settings are refused.
        members: How many networks are trained.
        hidden: The sizes of their hidden layers.
        activation: Gated networks extrapolate better, and train badly on long rollouts.
        history: The observations that the state is estimated from.
        loss_horizon: The steps that the loss rolls out.
        loss: Deterministic networks and the squared error, or Gaussian ones and the likelihood.
        rollout: What a Gaussian network's rollout feeds back.
        batch_size: The windows in each member's batch.
        precision: That of the factors in an ``MLP``'s matrix products. All else stays float32.
        optimiser: AdamW, or Muon for the matrices, which needs about half of the steps.
        patience: A member stops after this many validations without a new best.
        brief: Have a CPU compile it quickly, which pays if training takes only some seconds.
    """

    network: DynamicsNetwork | str | None = None
    members: int = 4
    hidden: tuple[int, ...] = (64, 64)
    activation: Literal["silu", "gated"] = "silu"
    history: int = 1
    loss_horizon: int = 1
    loss: Literal["mse", "nll"] = "mse"
    rollout: Literal["mean", "sampled"] = "mean"
    batch_size: int = 32
    precision: Precision = "float32"
    optimiser: Literal["adamw", "muon"] = "adamw"
    patience: int = 10
    brief: bool = False

    hparam_names: ClassVar[tuple[str, ...]] = (*DEFAULTS, "weights", "decay_steps", "start", "bar")

    def __post_init__(self) -> None:
        freeze(self)
        check_settings(self)
        object.__setattr__(self, "network", network := make_network(self.network))
        if network is not None:
            # Its own history is accepted too, so that `replace` works on such a learner.
            idle = [x for x in MLP_ONLY if x != "history" or self.history != network.history]
            refuse_idle(self, EnsembleLearner, {f"the network {name_of(network)}": idle})
            object.__setattr__(self, "history", network.history)

    @property
    def architecture(self) -> DynamicsNetwork:
        """The members' network."""
        if self.network is not None:
            return cast(DynamicsNetwork, self.network)
        return MLP(
            hidden=self.hidden,
            activation=self.activation,
            history=self.history,
            gaussian=self.loss == "nll",
            rollout=self.rollout,
        )

    @property
    def training_rows(self) -> int:
        """The observations in the context of a training window."""
        return training_rows(self.architecture)

    @property
    def starts(self) -> int:
        """How many networks are trained, of which ``members`` are kept."""
        return self.members

    @property
    def member_axes(self) -> EnsembleState:
        """Where the members lie in a state; see ``runs.HasMemberAxes``."""
        return EnsembleState(coordinates=None, members=0)

    def init(self, key: PRNGKeyArray, hparams: Hparams, data: TrainingData) -> EnsembleState:
        """Draw each member's weights and its bootstrap sample.

        Args:
            key: From the run's seed.
            hparams: The run's rates and weights.
            data: The training steps and the validation windows.

        Returns:
            The state before training, with the members along the first axis.
        """
        if self.network is not None:
            check_network(self.architecture, data.coordinates.schema)
        if np.shape(hparams.get("weights", [0] * self.loss_horizon)) != (self.loss_horizon,):
            raise InputError(f"`weights` needs one weight for each of {self.loss_horizon} steps.")

        def one(key: PRNGKeyArray, start: Array | None) -> MemberState:
            key, network_key, bootstrap_key = jax.random.split(key, 3)
            params = new_params(network_key, self.architecture, data.coordinates)
            if start is not None:
                drawn, unravel = ravel_pytree(params)
                params = unravel(jnp.where(jnp.isnan(start), drawn, start))
            blocks = jax.random.uniform(bootstrap_key, (BOOTSTRAP_BLOCKS,)) * BOOTSTRAP_BLOCKS
            return MemberState(
                key=key,
                count=jnp.zeros((), jnp.int32),
                blocks=blocks.astype(jnp.int32),
                params=params,
                optimiser=self._optimiser_state({**DEFAULTS, **hparams}, params),
                best_params=params,
                best_error=jnp.full((), jnp.inf, jnp.float32),
                stale=jnp.zeros((), jnp.int32),
            )

        members = jax.vmap(one)(jax.random.split(key, self.starts), hparams.get("start"))
        return EnsembleState(data.coordinates, members)

    def step(
        self, state: EnsembleState, hparams: Hparams, data: TrainingData
    ) -> tuple[EnsembleState, Info]:
        """Take one gradient step for each member, on a batch of its own.

        Args:
            state: From ``init`` or from the step before.
            hparams: The run's rates and weights.
            data: The training steps and the validation windows.

        Returns:
            The next state, and each member's ``loss``.
        """

        def sample(key: PRNGKeyArray, member: MemberState, _: None) -> Window:
            return self._sample(key, member.blocks, data.train)

        return self.descend(state, hparams, sample, None)

    def descend(
        self,
        state: EnsembleState,
        hparams: Hparams,
        sample: Callable[[PRNGKeyArray, MemberState, PyTree], Window],
        sources: PyTree,
    ) -> tuple[EnsembleState, Info]:
        """A step on the windows that ``sample`` takes from each member's part of ``sources``."""
        hparams, coordinates = {**DEFAULTS, **hparams}, state.coordinates
        network = bind(self.architecture, coordinates)

        def gradient(own: tuple[MemberState, PyTree]) -> tuple[Info, Any, Any]:
            member, source = own

            def on_batch(params: Any, *gaussian: Any, stream: int = 0) -> Array:
                key = jax.random.fold_in(member.key, ~np.uint32(stream)) if stream else member.key
                batch_key, noise_key = (
                    jax.random.fold_in(key, 2 * member.count + i) for i in (0, 1)
                )
                windows = sample(batch_key, member, source)
                weights = self._weights(hparams, member.count)
                trained = Member(network, coordinates, params)
                return batch_loss(trained, noise_key, windows, weights, self.precision, *gaussian)

            return self.gradient(member, hparams, on_batch)

        def update(member: MemberState, gradients: Params, objective: PyTree) -> MemberState:
            updates, optimiser = make_optimiser(self.optimiser, hparams).update(
                gradients, member.optimiser, member.params
            )
            params = optax.apply_updates(member.params, updates)
            member = member.replace(count=member.count + 1, params=params, optimiser=optimiser)
            return member.replace(objective=objective)

        # Only the gradients take turns. The optimiser's state would be copied in and out for each.
        width = max(self.hidden, default=1)
        large = self.loss_horizon > 1 or self.batch_size * width >= LARGE_ARRAY // 2
        if large:
            info, gradients, objective = map_members(gradient, (state.members, sources))
        else:
            info, gradients, objective = jax.vmap(gradient)((state.members, sources))
        return state.replace(members=jax.vmap(update)(state.members, gradients, objective)), info

    def gradient(
        self, member: MemberState, hparams: Hparams, on_batch: Callable[..., Array]
    ) -> tuple[Info, Any, Any]:
        """A member's info, its gradient, and its next ``objective``. Other objectives override it.

        ``on_batch(params, loss, extras)`` has ``loss(error, log_std, extra)`` in place of the
        likelihood, with an extra for each step. A ``stream`` above zero is another batch.
        """
        loss, gradient = jax.value_and_grad(on_batch)(member.params)
        return {"loss": loss}, gradient, None

    def validate(
        self, state: EnsembleState, hparams: Hparams, data: TrainingData
    ) -> tuple[EnsembleState, Info]:
        """Keep each member's best weights so far, by its error over the validation horizon.

        Args:
            state: From ``step``.
            hparams: The run's rates and weights.
            data: The training steps and the validation windows.

        Returns:
            The state, and each member's ``validation_mse`` and whether it has ``stopped``.
        """
        coordinates = state.coordinates

        def loss(mean: Array, target: tuple[Array, Array | None]) -> Array:
            truth, observed = target
            errors = coordinates.difference(mean, truth)
            return jnp.mean((errors if observed is None else jnp.where(observed, errors, 0)) ** 2)

        def error_of(params: Any, key: PRNGKeyArray, window: Window) -> Array:
            member = Member(bind(self.architecture, coordinates), coordinates, params, noisy=False)
            past, horizon = len(window.context) - 1, len(window.targets)
            total, _ = multistep_loss(
                member.step,
                key,
                member.start(key, window.context, window.actions),
                None if window.actions is None else window.actions[past:],
                (window.targets, window.observed),
                jnp.full(horizon, 1 / horizon),
                loss=loss,
            )
            return total

        def one(member: MemberState) -> tuple[MemberState, Info]:
            errors = jax.vmap(error_of, (None, None, 0))(member.params, member.key, data.validation)
            observed = data.validation.observed
            error = errors.mean() / (1 if observed is None else jnp.maximum(observed.mean(), 1e-9))
            trained = Member(bind(self.architecture, coordinates), coordinates, member.params)
            judged = self._judged(error, trained, data.train)
            # A stopped member stays stopped, however long its neighbours keep the program going.
            better = (judged < member.best_error) & (member.stale < self.patience)
            member = member.replace(
                best_params=optax.tree.where(better, member.params, member.best_params),
                best_error=jnp.where(better, judged, member.best_error),
                stale=jnp.where(better, 0, member.stale + 1),
            )
            info = {"validation_mse": error, "stopped": member.stale >= self.patience}
            if (bar := hparams.get("bar")) is not None:
                stage = (member.count * (len(bar) / hparams["decay_steps"]) - 0.5).astype(int)
                least = jnp.fmin(error, member.best_error)
                info["behind"] = least > bar[jnp.clip(stage, 0, len(bar) - 1)]
                info["stopped"] |= info["behind"]
            return member, info

        members, info = jax.vmap(one)(state.members)
        return state.replace(members=members), info

    def export(self, state: EnsembleState) -> Ensemble:
        """Take the ensemble out of a state.

        Args:
            state: From ``step`` or ``validate``.

        Returns:
            The members at their best validation, or as they are if there was none. They are not
            calibrated yet.
        """
        members = state.members
        xp = members.best_error.__array_namespace__()
        params = jax.tree.map(
            lambda best, last: xp.where(xp.isfinite(members.best_error), best.T, last.T).T,
            members.best_params,
            members.params,
        )
        calibration = Calibration.neutral(1, len(state.coordinates.schema.observations))
        return Ensemble(state.coordinates, calibration, self.architecture, params)

    def _judged(self, error: Array, member: Member, steps: Steps) -> Array:
        """What the best weights are chosen by, given their validation error."""
        return error

    def _optimiser_state(self, hparams: Hparams, params: Params) -> optax.OptState:
        return make_optimiser(self.optimiser, hparams).init(params)

    def _weights(self, hparams: Hparams, count: Array) -> Float[Array, " horizon"]:
        weights = hparams.get("weights")
        if weights is None:
            weights = horizon_weights(hparams["beta"], self.loss_horizon)
        if "decay_steps" not in hparams:
            return jnp.asarray(weights)
        # An untrained model's long rollouts explode, and training may never recover from them.
        reach = self.loss_horizon * (count + 1) / (WARM_UP * hparams["decay_steps"])
        return warm_up_weights(jnp.asarray(weights), reach)

    def _sample(self, key: PRNGKeyArray, blocks: Array, steps: Steps) -> Window:
        block, place, shorten, length = jax.random.uniform(key, (4, self.batch_size))
        share = (blocks[(block * len(blocks)).astype(int)] + place) / len(blocks)
        count = len(steps.first) if steps.count is None else steps.count
        starts = jnp.minimum((share * count).astype(int), count - 1)
        windows = steps.training_window(starts, self.training_rows, self.loss_horizon)
        return self.shortened(windows, shorten, length)

    def shortened(self, windows: Window, chance: Array, length: Array) -> Window:
        """The windows with some contexts cut short, by two uniform draws for each."""
        most, share = self.training_rows, SHORT_CONTEXT_SHARE
        share *= 3 if follows(self.network, ReadsAnyLength) else 1
        # Log-uniform, because the shortest contexts differ the most from a whole one.
        rows = jnp.where(chance < share, most**length, most)
        kept = jnp.arange(most, 0, -1) <= rows[:, None]
        return windows.replace(context_mask=windows.context_mask & kept)


def warm_up_weights(weights: Float[Array, " horizon"], reach: Array) -> Float[Array, " horizon"]:
    """The weights of the steps within ``reach``. The last of those stands in for the later ones.

    >>> warm_up_weights(jnp.array([0.25, 0.0, 0.0, 0.75]), jnp.array(1.5)).tolist()
    [0.25, 0.75, 0.0, 0.0]
    """
    steps = jnp.arange(len(weights))
    beyond = steps + 1 >= reach
    return jnp.where(beyond, jnp.max(weights * beyond), weights) * (steps < reach)
