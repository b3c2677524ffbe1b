"""What ``fit`` will train and score, settled from the settings and the data before compiling."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from fmrl_jax.backend.memory import Demand, check_memory
from fmrl_jax.commands.common.sources import Sources
from fmrl_jax.commands.fit.config import FitConfig
from fmrl_jax.commands.sweeps.points import plan_grid, read_points
from fmrl_jax.data import Split, Trajectories, split_trajectories
from fmrl_jax.data.overlap import repeated_share
from fmrl_jax.data.splits import cross_validation_folds
from fmrl_jax.dynamics import EnsembleLearner
from fmrl_jax.errors import InputError
from fmrl_jax.rewards.dynamics import RewardEnsembleLearner
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.transforms.scaling import Scaler

HORIZON = 100
CONTEXT = 32
CANDIDATES = ((32, 32), (4, 8), (1, 1))
"""The (history, loss horizon) pairs that validation chooses among."""
LONGEST_GATED = 4
BATCH_TRANSITIONS = 1024
FEWEST_WINDOWS = 8
FEWEST_HORIZONS = 3
"""Windows overlap, so a part that is barely a horizon long is a single trial."""
SWEPT = ("beta", "entropy", "learning_rate", "weight_decay")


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


def plan_runs(config: FitConfig) -> list[Run]:
    """The seeds crossed with the sweep."""
    sweep = read_points(config)[0]
    hparams = loss_hparams(config, sweep)
    hparams |= {"learning_rate": config.learning_rate, "weight_decay": config.weight_decay}
    if config.loss not in ("mse", "nll"):
        hparams["entropy"] = config.entropy
    elif config.entropy != FitConfig.entropy or "entropy" in sweep:
        raise InputError(f"The entropy does not apply to --loss {config.loss}. Leave it out.")
    return plan_grid(config, hparams, SWEPT)


def loss_hparams(config: Any, sweep: Collection[str]) -> dict[str, object]:
    """The weights of the loss's steps, from the flags of any job that fits an ensemble."""
    hparams: dict[str, object] = {"beta": config.beta or 1.0}
    if config.weights:
        if config.beta is not None or "beta" in sweep:
            raise InputError("--weights takes the place of beta. Give one of the two.")
        if config.loss_horizon not in (None, len(config.weights)) or not any(config.weights):
            raise InputError("--weights needs one weight for each step of the loss, not all zero.")
        hparams = {"weights": np.divide(config.weights, sum(config.weights))}
    if config.rollout == "sampled" and config.loss == "mse":
        raise InputError("--rollout sampled needs Gaussian networks. Add --loss nll.")
    return hparams


def make_plan(config: FitConfig, sources: Sources, runs: int = 1) -> Plan:
    # Validation grows to twice this, which leaves room for the horizon three times over.
    wanted = 3 * (config.horizon or HORIZON) // 2 + (config.history or 1)
    try:
        split = split_trajectories(
            sources.data, seed=config.data_seed, test=sources.test is None, min_steps=wanted
        )
    except InputError as error:
        raise InputError(f"{sources.label}: {error}") from None
    test = sources.test or split.test
    assert test is not None
    if not Scaler.fit(split.train.observations).scale.any():
        raise InputError(f"No observation of {sources.label} ever changes. Check --observations.")
    folds = cross_validation_folds(split, config.folds) if config.folds else []
    held_out = [split.validation, test, *(validation for _, validation in folds)]
    horizon, context = _fit_windows(config, sources.label, [_lengths(part) for part in held_out])
    notes = []
    if config.horizon is None and horizon < HORIZON:
        notes.append(f"The horizon shrank from {HORIZON} to {horizon} steps to fit short episodes.")
    if config.history is None and context < CONTEXT:
        notes.append(f"The history shrank to at most {context} rows to fit short episodes.")

    loss_horizon = len(config.weights) or config.loss_horizon
    if (loss_horizon or 1) > (longest := _lengths(split.train).max()):
        raise InputError(
            f"The loss's horizon is {loss_horizon:,}, but the longest unbroken training stretch of "
            f"{sources.label} has {longest:,} steps. Lower --loss-horizon."
        )
    # About 57 passes over the training rows.
    steps = config.steps or int(np.clip(round(split.train.num_transitions / 18, -2), 2000, 12_000))
    log_every = int(np.clip(steps // 20, 1, 150))
    plain = config.loss in ("mse", "nll")
    objective: Any = {"loss" if plain else "method": config.loss}
    template = (EnsembleLearner if plain else RewardEnsembleLearner)(
        **objective,
        members=config.members,
        hidden=tuple(config.hidden),
        rollout=config.rollout,
        precision=config.precision,
        # Most of the gain comes as the learning rate falls, so stopping must not be hasty.
        patience=max(10, steps // log_every // 2),
    )
    shapes = dict.fromkeys(
        (config.history or min(history, context), loss_horizon or min(reach, horizon))
        for history, reach in CANDIDATES
    )
    candidates = [
        replace(
            template,
            activation=activation,
            history=history,
            loss_horizon=reach,
            batch_size=config.batch_size or max(BATCH_TRANSITIONS // reach, 8),
        )
        for history, reach in shapes
        for activation in _activations(config, reach)
    ]
    budget = max(learner.batch_size * learner.loss_horizon for learner in candidates)
    values = (context + horizon) * split.train.observations.shape[1]
    plan = Plan(
        split=split,
        test=test,
        folds=folds,
        horizon=horizon,
        context=context,
        windows=int(np.clip(2**22 // values, 128, 1024)),
        candidates=candidates,
        one_step=[
            replace(template, activation=activation, batch_size=budget)
            for activation in _activations(config, 1)
        ],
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
            "and intervals are rough. Record more, or lower --horizon."
        )
    if (share := repeated_share(test, split.train)) > 0.02:
        warnings.append(
            f"{share:.0%} of the test data repeats training rows exactly, which flatters the "
            "scores. Check that no recording is given twice."
        )
    return warnings


def _activations(config: FitConfig, loss_horizon: int) -> tuple[Literal["silu", "gated"], ...]:
    if config.activation != "auto":
        return (config.activation,)
    return ("silu", "gated") if loss_horizon <= LONGEST_GATED else ("silu",)


def _lengths(data: Trajectories) -> np.ndarray:
    """The steps in each unbroken stretch."""
    return np.diff(data.bounds) - 1


def _fit_windows(config: FitConfig, label: str, parts: list[np.ndarray]) -> tuple[int, int]:
    """The horizon and the context: as asked for, or shrunk to leave room for enough windows."""

    def count(span: int) -> int:
        return min(int(np.maximum(lengths - span + 1, 0).sum()) for lengths in parts)

    # A window of context c and horizon h spans c - 1 + h steps.
    longest = min(int(lengths.max()) for lengths in parts)
    spans = range(longest, max(longest - FEWEST_WINDOWS, 0), -1)
    most = next((span for span in spans if count(span) >= FEWEST_WINDOWS), 0)
    history = config.history or 1
    if not most:
        raise InputError(
            f"{label} is too short: validation and test need {FEWEST_WINDOWS} steps each, and one "
            f"has {count(1)}. Record 50 rows at the very least, or more episodes."
        )
    if (needed := (config.horizon or 1) + history - 1) > most:
        raise InputError(
            f"The held-out part of {label} has room for windows of {most:,} steps, and a horizon "
            f"of {config.horizon or 1:,} after a history of {history:,} needs {needed:,}. "
            "Lower --horizon or --history, or record more."
        )
    # The length of the stretch that a typical step lies in.
    usual = min(int(np.median(np.repeat(lengths, lengths))) for lengths in parts)
    horizon = config.horizon or max(
        min(HORIZON, 2 * usual // 3, count(1) // FEWEST_HORIZONS, most - history + 1), 1
    )
    return horizon, max(history, min(CONTEXT, (usual - horizon + 1) // 2, most - horizon + 1))


def _demand(plan: Plan, runs: int) -> Demand:
    """Refuses a plan that cannot fit in memory."""
    schema = plan.test.schema
    width = len(schema.observations) + (schema.num_actions or len(schema.actions))

    def floats(learner: EnsembleLearner) -> tuple[int, int]:
        sizes = (width, *learner.hidden, width)
        weights = sum(a * b for a, b in pairwise(sizes)) * (1 + (learner.history > 1))
        rows = learner.batch_size * (
            4 * learner.loss_horizon * sum(sizes) + learner.history * width
        )
        validation = 128 * (plan.horizon * width + sum(sizes))
        # The weights, their best copy and two moments are kept. Training adds a gradient, and a
        # copy for the checkpoint.
        return learner.members * (6 * weights + rows + validation), learner.members * 4 * weights

    working, kept = 4 * np.max(list(map(floats, [*plan.candidates, *plan.one_step])), axis=0)
    remedy = "fewer runs or --members, or a smaller --hidden, --batch-size or --horizon"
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
