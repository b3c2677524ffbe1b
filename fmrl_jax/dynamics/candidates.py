"""The learners that a fit chooses among, from its settings and a first look at the data."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from fmrl_jax.capabilities import follows
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.data.windows import Steps
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.gauss_newton import MOST_WEIGHTS, GaussNewtonLearner, too_many_weights
from fmrl_jax.dynamics.learner import EnsembleLearner
from fmrl_jax.dynamics.member import new_params
from fmrl_jax.dynamics.networks.lookup import make_network, name_of
from fmrl_jax.dynamics.networks.protocols import ReadsAnyLength
from fmrl_jax.dynamics.networks.state_space import StateSpace
from fmrl_jax.dynamics.settings import MLP_ONLY, FitSettings
from fmrl_jax.dynamics.structure import Suggestion
from fmrl_jax.dynamics.subspace import LAGS
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import DynamicsNetwork
from fmrl_jax.registry import OBJECTIVES
from fmrl_jax.settings import refuse_idle

SHAPES = ((32, 32), (4, 8), (1, 1))
"""The (history, loss horizon) pairs that validation chooses among."""
IDENTIFYING_HORIZON = 16
LONGEST_GATED = 4
BATCH_TRANSITIONS = 1024
FEW_OBSERVATIONS = 3
"""So few seldom show a machine's whole state, and a state-space model is then the favourite."""
MOST_OBSERVATIONS = 8
SHORTEST_STRETCH = 100
JACOBIAN_VALUES = 1_500_000
"""A batch of Gauss-Newton has at most about this many derivatives, whatever the log's length."""


def chosen_network(settings: FitSettings) -> DynamicsNetwork | None:
    """The network that the settings name, or None for ``mlp``, whose sizes are settings too."""
    network = make_network(settings.network)
    if is_named(settings, "auto") and not _has_mlp_settings(settings):
        wanted = settings.order is not None or settings.optimiser == "gauss-newton"
        network = StateSpace() if wanted else None
    if network is not None:
        refuse_idle(settings, FitSettings, {f"the network {name_of(network)}": MLP_ONLY})
    if not searches_structure(settings):
        name = "mlp" if network is None else f"{name_of(network)} with sizes of its own"
        refuse_idle(settings, FitSettings, {f"the network {name}": ("order",)})
    return network


def is_auto(settings: FitSettings) -> bool:
    """Whether the kind of network is left to validation."""
    pinned = settings.order is not None or settings.optimiser == "gauss-newton"
    return is_named(settings, "auto") and not (pinned or _has_mlp_settings(settings))


def searches_structure(settings: FitSettings) -> bool:
    """Whether the settings leave room for a state-space model whose sizes come from the data."""
    unsized = is_named(settings, "auto") and not _has_mlp_settings(settings)
    return unsized or is_named(settings, "state-space")


def suits_state_space(settings: FitSettings, schema: Schema, longest: int) -> bool:
    """Whether to look for one. Left to itself, a fit does so in a machine's log."""
    if not is_auto(settings):
        return searches_structure(settings)
    driven = bool(schema.actions) and not schema.num_actions
    small = max(len(schema.observations), len(schema.actions)) <= MOST_OBSERVATIONS
    plain = not (schema.rewards or schema.angles) and settings.optimiser == "auto"
    return driven and small and plain and longest >= SHORTEST_STRETCH


@dataclass(frozen=True, kw_only=True)
class Field:
    """Makes the candidates of one fit."""

    settings: FitSettings
    coordinates: Coordinates
    train: Steps
    horizon: int
    context: int
    batch_transitions: int
    patience: int

    def candidates(
        self, suggestions: list[Suggestion]
    ) -> tuple[list[EnsembleLearner], list[EnsembleLearner]]:
        """Those of the model, the likelier winners first, and those of the baseline."""
        settings, network = self.settings, chosen_network(self.settings)
        given = len(settings.weights) or settings.loss_horizon
        machines = [
            self._sized(self._learner(self._fitted(one.network), given or self._reach(one)))
            for one in suggestions
        ]
        if bool(follows(network, ReadsAnyLength)):
            # What its context buys shows beside a network that has none.
            own = self._of_shape(network, 1, given or min(IDENTIFYING_HORIZON, self.horizon))
            return own, [self._sized(self._learner(None, 1))]
        if machines and not is_auto(settings):
            others, one_step = [], [replace(machines[-1], loss_horizon=1)]
        else:
            shapes = dict.fromkeys(
                (settings.history or min(rows, self.context), given or min(steps, self.horizon))
                for rows, steps in SHAPES
            )
            others = [one for shape in shapes for one in self._of_shape(network, *shape)]
            one_step = self._of_shape(network, 1, 1)
        budget = max(one.batch_size * _cost(one) for one in others or machines)
        one_step = [replace(one, batch_size=max(budget // _cost(one), 1)) for one in one_step]
        few = self.coordinates.size <= FEW_OBSERVATIONS
        return list(dict.fromkeys(machines + others if few else others + machines)), one_step

    def _fitted(self, network: StateSpace) -> StateSpace:
        """A short context shortens the history, but never to less than the dead time needs."""
        needed = max(network.delays, default=-LAGS) + LAGS
        return replace(network, history=min(network.history, max(self.context, needed)))

    def _reach(self, suggestion: Suggestion) -> int:
        """A loss horizon of a few of the machine's time constants, if Gauss-Newton trains on it."""
        longest = int((self.train.last - self.train.first).max()) + 1
        if self.settings.optimiser not in ("auto", "gauss-newton"):
            return min(SHAPES[0][1], self.horizon)
        return max(min(int(np.clip(4 * suggestion.time_constant, 64, 1024)), longest // 3), 1)

    def _of_shape(
        self, network: DynamicsNetwork | None, history: int, loss_horizon: int
    ) -> list[EnsembleLearner]:
        """A network other than ``mlp`` keeps its own history."""
        if network is not None:
            return [self._sized(self._learner(network, loss_horizon))]
        activation, gated = self.settings.activation, ("gated",) * (loss_horizon <= LONGEST_GATED)
        return [
            self._sized(self._learner(None, loss_horizon, history=history, activation=kind))
            for kind in (("silu", *gated) if activation == "auto" else (activation,))
        ]

    def _learner(
        self, network: DynamicsNetwork | None, loss_horizon: int, **sizes: Any
    ) -> EnsembleLearner:
        settings, name = self.settings, self.settings.optimiser
        sizes |= {"network": network, "loss_horizon": loss_horizon, "members": settings.members}
        sizes |= {x: getattr(settings, x) for x in ("hidden", "rollout", "precision")}
        if settings.loss not in ("mse", "nll"):
            if name not in ("auto", "adamw"):
                raise InputError(f'`loss="{settings.loss}"` needs AdamW. Leave out `optimiser`.')
            return OBJECTIVES[settings.loss](method=settings.loss, patience=self.patience, **sizes)
        sizes["loss"] = settings.loss
        if name == "auto":
            small = isinstance(network, StateSpace) and self.count_weights(network) <= MOST_WEIGHTS
            name = "gauss-newton" if small else "muon"
        if name == "gauss-newton":
            return GaussNewtonLearner(**sizes)
        return EnsembleLearner(optimiser=name, patience=self.patience, **sizes)

    def _sized(self, learner: EnsembleLearner) -> EnsembleLearner:
        given = self.settings.batch_size
        if not isinstance(learner, GaussNewtonLearner):
            return replace(
                learner, batch_size=given or max(self.batch_transitions // _cost(learner), 8)
            )
        if (weights := self.count_weights(learner.architecture)) > MOST_WEIGHTS:
            raise too_many_weights(weights)
        # Each row lies in about two windows, unless the log is too long for that.
        most = JACOBIAN_VALUES // (weights * self.coordinates.size)
        rows = min(max(2 * len(self.train.first), 2560), max(most, 2048))
        linear = isinstance(learner.network, StateSpace) and not learner.network.units
        restarts = 1 if linear else int(np.clip(most // rows, 2, 3))
        windows = given or max(rows // _cost(learner), 8)
        return replace(learner, batch_size=windows, restarts=restarts)

    def count_weights(self, network: DynamicsNetwork) -> int:
        return count_weights(network, self.coordinates)


def count_weights(network: DynamicsNetwork, coordinates: Coordinates) -> int:
    params = jax.eval_shape(lambda: new_params(jax.random.key(0), network, coordinates))
    return sum(leaf.size for leaf in jax.tree.leaves(params))


def _cost(learner: EnsembleLearner) -> int:
    """The steps of a network for each window. ``mlp`` reads its whole context in one pass."""
    if follows(learner.network, ReadsAnyLength):  # Its rows are one batch, and a quarter as costly.
        return learner.loss_horizon + learner.training_rows // 4
    return learner.loss_horizon + (0 if learner.network is None else learner.history - 1)


def is_named(settings: FitSettings, name: str) -> bool:
    return type(settings.network) is str and settings.network.strip().lower() == name


def _has_mlp_settings(settings: FitSettings) -> bool:
    return any(getattr(settings, name) != getattr(FitSettings, name) for name in MLP_ONLY)
