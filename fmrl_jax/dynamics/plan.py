"""What a fit will train and score, settled from the settings and the data before compiling."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from fmrl_jax.backend.default_sizes import scaled_batch
from fmrl_jax.backend.memory import Demand, check_memory
from fmrl_jax.capabilities import follows
from fmrl_jax.data import Split, Trajectories, split_trajectories
from fmrl_jax.data.overlap import repeated_share
from fmrl_jax.data.splits import cross_validation_folds
from fmrl_jax.dynamics.candidates import (
    BATCH_TRANSITIONS,
    FEW_OBSERVATIONS,
    Field,
    chosen_network,
    count_weights,
    is_auto,
    searches_structure,
    suits_state_space,
)
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.gauss_newton import GaussNewtonLearner
from fmrl_jax.dynamics.knowledge import check_bounds, known_coordinates
from fmrl_jax.dynamics.learner import EnsembleLearner
from fmrl_jax.dynamics.networks.lookup import check_network
from fmrl_jax.dynamics.networks.protocols import ReadsAnyLength, training_rows
from fmrl_jax.dynamics.networks.state_space import StateSpace
from fmrl_jax.dynamics.pretraining import STREAM_STEPS, Stream, streamed_settings, streamed_split
from fmrl_jax.dynamics.settings import FitSettings
from fmrl_jax.dynamics.streaming import StreamLearner
from fmrl_jax.dynamics.structure import Suggestion, suggest, suggests_feedthrough
from fmrl_jax.dynamics.training_data import standard_steps
from fmrl_jax.dynamics.transfer import ADAPTATION_HORIZON, ADAPTATION_STEPS, Transfer, adaptation_of
from fmrl_jax.dynamics.window_sizes import (
    CONTEXT,
    FEWEST_HORIZONS,
    HORIZON,
    most_windows,
    stretch_lengths,
    window_sizes,
)
from fmrl_jax.errors import InputError
from fmrl_jax.settings import refuse_idle
from fmrl_jax.transforms.scaling import Scaler

NEWTON_STEPS = 80


@dataclass(frozen=True, kw_only=True)
class Plan:
    settings: FitSettings
    feedthrough: bool
    data: Trajectories
    split: Split
    test: Trajectories
    folds: list[tuple[Trajectories, Trajectories]]
    horizon: int
    context: int
    """The rows before each scored window. Every model sees the same windows."""
    windows: int
    """At most this many are scored."""
    candidates: list[EnsembleLearner]
    one_step: list[EnsembleLearner]
    """The candidates for the baseline, which gets the same care."""
    steps: int
    newton_steps: int
    """Those of the candidates that Gauss-Newton trains."""
    notes: list[str]
    warnings: list[str]
    demand: Demand = field(default_factory=Demand)
    transfer: Transfer | None = None
    """The model that training goes on from."""
    adaptations: list[EnsembleLearner] = field(default_factory=list)
    """The ways to do so, which compete with the candidates."""
    adaptation_steps: int = 0

    @property
    def judges_free_runs(self) -> bool:
        """Whether free runs through the validation rows help to choose among the candidates."""
        return searches_structure(self.settings) and len(self.candidates) > 1

    def steps_of(self, learner: EnsembleLearner) -> int:
        if adaptation_of(learner):
            return self.adaptation_steps
        return self.newton_steps if isinstance(learner, GaussNewtonLearner) else self.steps

    def coordinates_of(self, train: Trajectories) -> Coordinates:
        found = known_coordinates(self.settings, train, self.feedthrough)
        return found if self.transfer is None else self.transfer.with_known_actions(found)


def log_every(steps: int) -> int:
    """The steps between two validations."""
    return int(np.clip(steps // 20, 1, 150))


def run_hparams(settings: FitSettings, swept: Collection[str] = ()) -> dict[str, object]:
    """The traced values of a run. A sweep will replace those that are ``swept``."""
    hparams = loss_hparams(settings, swept)
    hparams |= {"learning_rate": settings.learning_rate, "weight_decay": settings.weight_decay}
    if settings.loss not in ("mse", "nll"):
        hparams["entropy"] = settings.entropy
    elif settings.entropy != FitSettings.entropy or "entropy" in swept:
        raise InputError(f'The entropy does not apply to `loss="{settings.loss}"`. Leave it out.')
    return hparams


def loss_hparams(settings: Any, sweep: Collection[str]) -> dict[str, object]:
    """The weights of the loss's steps, from the settings of anything that fits an ensemble."""
    hparams: dict[str, object] = {"beta": settings.beta or 1.0}
    if settings.weights:
        if settings.beta is not None or "beta" in sweep:
            raise InputError("`weights` takes the place of beta. Give one of the two.")
        if settings.loss_horizon not in (None, len(settings.weights)) or not any(settings.weights):
            raise InputError("`weights` needs one weight for each step of the loss, not all zero.")
        hparams = {"weights": np.divide(settings.weights, sum(settings.weights))}
    if settings.rollout == "sampled" and settings.loss == "mse":
        raise InputError('`rollout="sampled"` needs Gaussian networks. Add `loss="nll"`.')
    return hparams


def plan_fit(
    settings: FitSettings,
    data: Trajectories,
    test: Trajectories | None = None,
    *,
    runs: int = 1,
    label: str = "the data",
    batch_transitions: int | None = None,
    stream: Stream | None = None,
    transfer: Transfer | None = None,
) -> Plan:
    """Split the data and list the candidates, or refuse. ``label`` names the data in refusals."""
    adaptation_steps = settings.steps or (STREAM_STEPS if stream else ADAPTATION_STEPS)
    settings = streamed_settings(settings) if stream else settings
    if stream:
        stream.require_roles(data.schema)
    if transfer:
        transfer.require_angles(data)
    if transfer and settings.folds:
        raise InputError("`folds` chooses among candidates from scratch. Leave it out, or `init`.")
    if transfer and transfer.model.coordinates.feedthrough and not settings.no_feedthrough:
        settings = replace(settings, feedthrough=True)
    if (network := chosen_network(settings)) is not None:
        check_network(network, data.schema)
    if settings.feedthrough and settings.no_feedthrough:
        raise InputError("`feedthrough` and `no_feedthrough` contradict each other. Give one.")
    check_bounds(settings, data)
    # Validation grows to twice this, which leaves room for the horizon three times over.
    wanted = 3 * (settings.horizon or HORIZON) // 2 + (settings.history or 1)
    try:
        split = split_trajectories(
            data, seed=settings.data_seed, test=test is None, min_steps=wanted
        )
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    split, test = streamed_split(split) if stream else split, test or split.test
    assert test is not None
    if not Scaler.fit(split.train.observations).scale.any():
        raise InputError(f"No observation of {label} ever changes. Check `observations`.")
    folds = cross_validation_folds(split, settings.folds) if settings.folds else []
    held_out = list(map(stretch_lengths, [split.validation, test, *(part for _, part in folds)]))
    coordinates, suggestions, notes = _first_look(settings, split.train)
    train = standard_steps(coordinates, split.train)
    networks = [
        network,
        *(one.network for one in suggestions),
        *([transfer.network] if transfer else []),
    ]
    history = max(CONTEXT if one is None else training_rows(one) for one in networks)
    horizon, context = window_sizes(
        held_out, settings.horizon, settings.history, label, max(history, CONTEXT)
    )
    if settings.horizon is None and horizon < HORIZON:
        notes.append(f"The horizon shrank from {HORIZON} to {horizon} steps to fit short episodes.")
    if settings.history is None and context < history:
        notes.append(f"The history shrank to at most {context} rows to fit short episodes.")

    loss_horizon = len(settings.weights) or settings.loss_horizon
    if (loss_horizon or 1) > (longest := stretch_lengths(split.train).max()):
        raise InputError(
            f"The loss's horizon is {loss_horizon:,}, but the longest unbroken training stretch of "
            f"{label} has {longest:,} steps. Lower `loss_horizon`."
        )
    # About 57 passes over the training rows, of which Muon needs half.
    steps = int(np.clip(round(split.train.num_transitions / 18, -2), 2000, 12_000))
    adamw = settings.optimiser == "adamw" or settings.loss not in ("mse", "nll")
    steps = settings.steps or (steps if adamw else steps // 2)
    candidates, one_step = Field(
        settings=settings,
        coordinates=coordinates,
        train=train,
        horizon=horizon,
        context=context,
        batch_transitions=batch_transitions or scaled_batch(BATCH_TRANSITIONS),
        # Most of the gain comes as the learning rate falls, so stopping must not be hasty.
        patience=max(10, steps // log_every(steps) // 2),
    ).candidates(suggestions)
    candidates, one_step = (
        [replace(one, brief=_is_brief(one, runs * steps)) for one in some]
        for some in (candidates, one_step)
    )
    reach = loss_horizon or min(ADAPTATION_HORIZON, horizon)
    adaptations = transfer.learners(reach, settings.batch_size) if transfer else []
    if stream:
        candidates, one_step, adaptations = map(stream.feeding, (candidates, one_step, adaptations))
    newton_steps = min(steps, NEWTON_STEPS) if is_auto(settings) else settings.steps or NEWTON_STEPS
    if all(isinstance(one, GaussNewtonLearner) for one in candidates):
        refuse_idle(settings, FitSettings, {"Gauss-Newton": ("learning_rate",)})
        steps = newton_steps
    plan = Plan(
        settings=settings,
        feedthrough=coordinates.feedthrough,
        data=data,
        split=split,
        test=test,
        folds=folds,
        horizon=horizon,
        context=context,
        windows=most_windows(context, horizon, len(data.schema.observations)),
        candidates=candidates,
        one_step=one_step,
        steps=steps,
        newton_steps=newton_steps,
        notes=notes,
        warnings=_warnings(split, test, horizon),
        transfer=transfer,
        adaptations=adaptations,
        adaptation_steps=adaptation_steps,
    )
    return replace(plan, demand=_demand(plan, coordinates, runs))


def _first_look(
    settings: FitSettings, train: Trajectories
) -> tuple[Coordinates, list[Suggestion], list[str]]:
    """The coordinates, the state-space networks to try, and notes on what was assumed."""
    coordinates, schema = known_coordinates(settings, train, settings.feedthrough), train.schema
    if not suits_state_space(settings, schema, stretch_lengths(train).max()):
        return coordinates, [], []
    notes = []
    if schema.actions and not (
        schema.num_actions or settings.feedthrough or settings.no_feedthrough
    ):
        direct = coordinates.replace(feedthrough=True)
        signals = StateSpace().with_coordinates(direct).signals(standard_steps(direct, train))
        if suggests_feedthrough(signals):
            coordinates = direct
            notes.append(
                "A row's action seems to show in that row's observation, so the models have "
                "feedthrough. If a controller chose it from that row, give `no_feedthrough`."
            )
    thorough = not is_auto(settings) or coordinates.size <= FEW_OBSERVATIONS
    steps = standard_steps(coordinates, train)
    return coordinates, suggest(coordinates, steps, settings.order, thorough=thorough), notes


def _is_brief(learner: EnsembleLearner, steps: int) -> bool:
    """Whether so many of its steps are at most three times the work of a small default fit."""
    transitions = steps * learner.members * learner.batch_size * learner.loss_horizon
    small = transitions * max((64, *learner.hidden)) ** 2 <= 5e10
    return small and learner.network is None and not isinstance(learner, GaussNewtonLearner)


def _warnings(split: Split, test: Trajectories, horizon: int) -> list[str]:
    warnings = []
    if (
        fewest := min(split.validation.num_transitions, test.num_transitions)
    ) < FEWEST_HORIZONS * horizon:
        warnings.append(
            f"Validation or test has only {fewest:,} steps for a horizon of {horizon:,}, so scores "
            "and intervals are rough. Record more, or lower `horizon`."
        )
    if (share := repeated_share(test, split.train)) > 0.02:
        warnings.append(
            f"{share:.0%} of the test data repeats training rows exactly, which flatters the "
            "scores. Check that no recording is given twice."
        )
    return warnings


def _demand(plan: Plan, coordinates: Coordinates, runs: int) -> Demand:
    """Refuses a plan that cannot fit in memory."""
    width = coordinates.size + coordinates.action_size

    def floats(learner: EnsembleLearner) -> tuple[int, int]:
        sizes = (width, *learner.hidden, width)
        weights = sum(a * b for a, b in pairwise(sizes)) * (1 + (learner.history > 1))
        if learner.network is not None:
            weights = count_weights(learner.architecture, coordinates)
        encoded = 4 * sum(sizes) * follows(learner.network, ReadsAnyLength)
        rows = learner.batch_size * (
            4 * learner.loss_horizon * sum(sizes) + learner.training_rows * (width + encoded)
        )
        if isinstance(learner, GaussNewtonLearner):
            terms = learner.batch_size * learner.loss_horizon * (coordinates.size + 1)
            rows = (2 * terms + 8 * weights) * weights
        validation = 128 * (plan.horizon * width + sum(sizes))
        # The weights, their best copy and two moments are kept. Training adds a gradient, and a
        # copy for the checkpoint.
        ring = (
            2 * width * learner.num_envs * learner.ring_rows
            if isinstance(learner, StreamLearner)
            else 0
        )
        working = 6 * weights + rows + validation + 3 * ring
        return learner.starts * working, learner.starts * (4 * weights + ring)

    working, kept = 4 * np.max(
        list(map(floats, [*plan.candidates, *plan.one_step, *plan.adaptations])), axis=0
    )
    remedy = "fewer runs or `members`, or a smaller `hidden`, `batch_size` or `horizon`"
    members = min(learner.starts for learner in plan.candidates)
    demand = check_memory(
        remedy, runs=runs, working=float(working), kept=float(kept), members=members
    )
    scoring = check_memory(remedy, shared=64 * plan.windows * (plan.context + plan.horizon) * width)
    learners = {*plan.candidates, *plan.one_step, *plan.adaptations}
    return replace(
        demand,
        shared=scoring.shared,
        kept=4 * np.mean([floats(learner)[1] for learner in learners]),
        stored=kept / 4,
        programs=len(learners) * (1 + len(plan.folds)),
        stages=len(learners) * max(len(plan.folds), 1) + 2 * bool(plan.folds),
    )
