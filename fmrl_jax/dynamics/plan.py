"""What a fit will train and score, settled from the settings and the data before compiling."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from fmrl_jax.backend.memory import Demand, check_memory
from fmrl_jax.data import Schema, Split, Trajectories, split_trajectories
from fmrl_jax.data.overlap import repeated_share
from fmrl_jax.data.splits import cross_validation_folds
from fmrl_jax.dynamics.coordinates import action_size
from fmrl_jax.dynamics.learner import EnsembleLearner
from fmrl_jax.dynamics.networks.lookup import check_network, make_network, name_of
from fmrl_jax.dynamics.settings import MLP_ONLY, FitSettings
from fmrl_jax.dynamics.window_sizes import (
    CONTEXT,
    FEWEST_HORIZONS,
    HORIZON,
    most_windows,
    stretch_lengths,
    window_sizes,
)
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import DynamicsNetwork
from fmrl_jax.registry import OBJECTIVES
from fmrl_jax.settings import refuse_idle
from fmrl_jax.transforms.scaling import Scaler

CANDIDATES = ((32, 32), (4, 8), (1, 1))
"""The (history, loss horizon) pairs that validation chooses among."""
LONGEST_GATED = 4
BATCH_TRANSITIONS = 1024


@dataclass(frozen=True, kw_only=True)
class Plan:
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
    log_every: int
    notes: list[str]
    warnings: list[str]
    demand: Demand = field(default_factory=Demand)


def run_hparams(settings: FitSettings, swept: Collection[str] = ()) -> dict[str, object]:
    """The traced values of a run. A sweep will replace those that are ``swept``."""
    hparams = loss_hparams(settings, swept)
    hparams |= {"learning_rate": settings.learning_rate, "weight_decay": settings.weight_decay}
    if settings.loss not in ("mse", "nll"):
        hparams["entropy"] = settings.entropy
    elif settings.entropy != FitSettings.entropy or "entropy" in swept:
        raise InputError(f'The entropy does not apply to `loss="{settings.loss}"`. Leave it out.')
    return hparams


def chosen_network(settings: FitSettings) -> DynamicsNetwork | None:
    """The network that the settings name, or None for ``mlp``, whose sizes are settings too."""
    if (network := make_network(settings.network)) is not None:
        refuse_idle(settings, FitSettings, {f"the network {name_of(network)}": MLP_ONLY})
    return network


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
) -> Plan:
    """Split the data and list the candidates, or refuse. ``label`` names the data in refusals."""
    if (network := chosen_network(settings)) is not None:
        check_network(network, data.schema)
    # Validation grows to twice this, which leaves room for the horizon three times over.
    wanted = 3 * (settings.horizon or HORIZON) // 2 + (settings.history or 1)
    try:
        split = split_trajectories(
            data, seed=settings.data_seed, test=test is None, min_steps=wanted
        )
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    test = test or split.test
    assert test is not None
    if not Scaler.fit(split.train.observations).scale.any():
        raise InputError(f"No observation of {label} ever changes. Check `observations`.")
    folds = cross_validation_folds(split, settings.folds) if settings.folds else []
    held_out = list(map(stretch_lengths, [split.validation, test, *(part for _, part in folds)]))
    history = CONTEXT if network is None else network.history
    horizon, context = window_sizes(
        held_out, settings.horizon, settings.history, label, max(history, CONTEXT)
    )
    notes = []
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
    # About 57 passes over the training rows.
    steps = settings.steps or int(
        np.clip(round(split.train.num_transitions / 18, -2), 2000, 12_000)
    )
    log_every = int(np.clip(steps // 20, 1, 150))
    plain = settings.loss in ("mse", "nll")
    objective: Any = {"loss" if plain else "method": settings.loss}
    template = (EnsembleLearner if plain else OBJECTIVES[settings.loss])(
        **objective,
        network=network,
        members=settings.members,
        hidden=settings.hidden,
        rollout=settings.rollout,
        precision=settings.precision,
        # Most of the gain comes as the learning rate falls, so stopping must not be hasty.
        patience=max(10, steps // log_every // 2),
    )
    shapes = dict.fromkeys(
        (settings.history or min(history, context), loss_horizon or min(reach, horizon))
        for history, reach in CANDIDATES
    )
    candidates = [one for shape in shapes for one in _candidates(settings, template, *shape)]
    one_step = _candidates(settings, template, 1, 1)
    budget = max(learner.batch_size * _cost(learner) for learner in candidates)
    plan = Plan(
        split=split,
        test=test,
        folds=folds,
        horizon=horizon,
        context=context,
        windows=most_windows(context, horizon, len(data.schema.observations)),
        candidates=list(dict.fromkeys(candidates)),
        one_step=[replace(one, batch_size=budget // _cost(one)) for one in one_step],
        steps=steps,
        log_every=log_every,
        notes=notes,
        warnings=_warnings(split, test, horizon),
    )
    return replace(plan, demand=_demand(plan, runs))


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


def _candidates(
    settings: FitSettings, template: EnsembleLearner, history: int, loss_horizon: int
) -> list[EnsembleLearner]:
    """Those of one shape. A network other than ``mlp`` keeps its own history."""
    learners = [replace(template, loss_horizon=loss_horizon)]
    if template.network is None:
        gated = ("gated",) * (loss_horizon <= LONGEST_GATED)
        kinds: Any = ("silu", *gated) if settings.activation == "auto" else (settings.activation,)
        learners = [replace(learners[0], history=history, activation=kind) for kind in kinds]
    return [
        replace(one, batch_size=settings.batch_size or max(BATCH_TRANSITIONS // _cost(one), 8))
        for one in learners
    ]


def _cost(learner: EnsembleLearner) -> int:
    """The steps of a network for each window. ``mlp`` reads its whole context in one pass."""
    return learner.loss_horizon + (0 if learner.network is None else learner.history - 1)


def _demand(plan: Plan, runs: int) -> Demand:
    """Refuses a plan that cannot fit in memory."""
    schema = plan.test.schema
    width = len(schema.observations) + action_size(schema)

    def floats(learner: EnsembleLearner) -> tuple[int, int]:
        sizes = (width, *learner.hidden, width)
        weights = sum(a * b for a, b in pairwise(sizes)) * (1 + (learner.history > 1))
        if learner.network is not None:
            weights = _count_weights(learner.architecture, schema)
        rows = learner.batch_size * (
            4 * learner.loss_horizon * sum(sizes) + learner.history * width
        )
        validation = 128 * (plan.horizon * width + sum(sizes))
        # The weights, their best copy and two moments are kept. Training adds a gradient, and a
        # copy for the checkpoint.
        return learner.members * (6 * weights + rows + validation), learner.members * 4 * weights

    working, kept = 4 * np.max(list(map(floats, [*plan.candidates, *plan.one_step])), axis=0)
    remedy = "fewer runs or `members`, or a smaller `hidden`, `batch_size` or `horizon`"
    demand = check_memory(remedy, runs=runs, working=float(working), kept=float(kept))
    scoring = check_memory(remedy, shared=64 * plan.windows * (plan.context + plan.horizon) * width)
    learners = {*plan.candidates, *plan.one_step}
    return replace(
        demand,
        shared=scoring.shared,
        kept=4 * np.mean([floats(learner)[1] for learner in learners]),
        stored=kept / 4,
        programs=len(learners) * (1 + len(plan.folds)),
        stages=len(learners) * max(len(plan.folds), 1) + 2 * bool(plan.folds),
    )


def _count_weights(network: DynamicsNetwork, schema: Schema) -> int:
    sizes = len(schema.observations), action_size(schema)
    params = jax.eval_shape(lambda: network.init(jax.random.key(0), *sizes))
    return sum(leaf.size for leaf in jax.tree.leaves(params))
