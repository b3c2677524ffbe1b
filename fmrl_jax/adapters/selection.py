"""Which adapter each run keeps, judged on validation rows alone."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from fmrl_jax.adapters.adapter import Adapter
from fmrl_jax.adapters.plan import Plan
from fmrl_jax.adapters.training import AdapterTraining, Candidate

AUTO = (
    Candidate("linear", "decoder"),
    Candidate("linear"),
    Candidate("dropout"),
    Candidate("linear-vae"),
    Candidate("vae"),
    Candidate("deep"),
    Candidate("flow"),
    Candidate("pca"),
)
"""In the order of their promise for their cost."""
LEAST_GAIN, STANDARD_ERRORS = 0.01, 2.0


@dataclass(frozen=True)
class Trial:
    """A candidate, as trained for one run."""

    candidate: Candidate
    adapters: list[Adapter]
    """One for each fold that did not diverge. The first is the run's own."""
    errors: Float[np.ndarray, "folds windows"]
    """Mean squared errors on validation rows."""

    @property
    def diverged(self) -> bool:
        return not np.isfinite(self.errors).all()


@dataclass(frozen=True)
class Choice:
    """One run's selection."""

    identity: Trial
    chosen: Trial
    rows: list[dict[str, Any]]
    """A row for each candidate that was tried, for the result."""


def select(
    training: AdapterTraining,
    seconds: Sequence[float] = (),
    on_timed: Callable[[list[float]], None] = lambda seconds: None,
) -> tuple[list[Choice], list[str]]:
    """Train the candidates that the settings ask for, and choose one for each run.

    Args:
        training: What trains them.
        seconds: What the candidates took in an earlier search that this one resumes. It then
            spends its budget as that one did.
        on_timed: Called with those seconds whenever one more candidate has been timed.

    Returns:
        Each run's choice, and the names of the candidates that the budget left untried.
    """
    plan, adapter = training.plan, training.plan.settings.adapter
    identity = Candidate("identity", head=_least_head(plan))
    trials, untried = [_try(training, identity)], []
    if adapter == "auto":
        untried = _search(training, trials, list(seconds), on_timed) if plan.adapts else []
    elif (named := _with_settings(plan, Candidate(adapter))) != identity:
        trials.append(_try(training, named))
    choices = []
    for run, tried in enumerate(zip(*trials, strict=True)):
        gains = [gain(tried[0].errors, trial.errors, _blocks(plan)) for trial in tried]
        clear = [index for index, (_, is_clear) in enumerate(gains) if is_clear]
        best = max(clear, key=lambda index: gains[index][0], default=0)
        best = best if adapter == "auto" else len(tried) - 1
        rows = [
            {
                "run": run,
                "name": trial.candidate.name,
                "validation_mse": trial.errors[0].mean(),
                "gain": gains[index][0],
                "clear": gains[index][1],
                "chosen": index == best,
            }
            for index, trial in enumerate(tried)
        ]
        choices.append(Choice(tried[0], tried[best], rows))
    return choices, untried


def gain(
    identity: Float[np.ndarray, "folds windows"],
    errors: Float[np.ndarray, "folds windows"],
    blocks: Int[np.ndarray, "folds windows"],
) -> tuple[float, bool]:
    """The share of the identity's error that is saved, and whether that is more than chance.

    Windows overlap, so the standard error is that of blocks one horizon long.
    """
    if not (np.isfinite(errors).all() and np.isfinite(identity).all()):
        return -np.inf, False
    saved = (identity - errors) / (identity.mean(axis=1, keepdims=True) + 1e-12)
    _, members = np.unique(blocks, return_inverse=True)
    sums = np.bincount(members.ravel(), (saved - saved.mean()).ravel())
    error = np.sqrt(np.sum(sums**2) * len(sums) / max(len(sums) - 1, 1)) / saved.size
    enough = saved.mean() > max(LEAST_GAIN, STANDARD_ERRORS * error)
    return float(saved.mean()), bool(enough and (saved.mean(axis=1) > 0).all())


def _blocks(plan: Plan) -> Int[np.ndarray, "folds windows"]:
    return plan.data.validation // plan.data.horizon


def _least_head(plan: Plan) -> str:
    """The head stays frozen, unless the model cannot forecast without a tuned one."""
    return "before" if plan.data.model.needs_head else "frozen"


def _with_settings(plan: Plan, candidate: Candidate) -> Candidate:
    """The candidate with the halves and the head that the user asked for."""
    settings = plan.settings
    halves = candidate.halves if settings.halves == "both" else settings.halves
    head = _least_head(plan) if settings.head == "auto" else settings.head
    return replace(candidate, halves=halves, head=head)


def _search(
    training: AdapterTraining,
    trials: list[list[Trial]],
    seconds: list[float],
    on_timed: Callable[[list[float]], None],
) -> list[str]:
    """Adds trials while the budget lasts, and returns the names of the candidates left."""
    plan, settings, model = training.plan, training.plan.settings, training.plan.data.model
    tunes_head = bool(model.features) and not model.needs_head and settings.head != "frozen"
    adapters = [x for x in AUTO if settings.halves == "both" or x.adapter not in ("flow", "pca")]
    candidates = [Candidate("identity", head="before")] * tunes_head
    candidates += dict.fromkeys(_with_settings(plan, one) for one in adapters)
    tuned = None
    for index, candidate in enumerate(candidates):
        # The next is taken to last as long as the one before it.
        expected = sum(seconds[:index]) + (seconds[index - 1] if index else 0)
        if expected >= settings.budget * len(plan.runs):
            return [one.name for one in candidates[index:]]
        began = time.monotonic()
        trials.append(_try(training, candidate, tuned))
        if tunes_head and not index and settings.head == "auto":
            # A run whose tuned head clearly gains starts all its adapters from that head.
            pairs = zip(*trials, strict=True)
            tuned = [gain(bare.errors, head.errors, _blocks(plan))[1] for bare, head in pairs]
        if index == len(seconds):
            seconds.append(time.monotonic() - began)
            on_timed(seconds)
    return []


def _try(
    training: AdapterTraining, candidate: Candidate, tuned: list[bool] | None = None
) -> list[Trial]:
    adapters, folds = training.train(candidate, tuned), training.folds
    return [
        Trial(
            replace(candidate, head="before") if tuned and tuned[run] else candidate,
            [one for one in adapters[run * folds : (run + 1) * folds] if one is not None],
            errors,
        )
        for run, errors in enumerate(training.validation_errors(adapters))
    ]
