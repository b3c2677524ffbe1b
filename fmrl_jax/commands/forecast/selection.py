"""Which adapter each run keeps, judged on validation rows alone."""

import json
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fmrl_jax.commands.forecast.training import AdapterTraining, Candidate
from fmrl_jax.runs.files import write_json

AUTO = (
    Candidate("linear", "decoder"),
    *map(Candidate, ("linear", "dropout", "linear-vae", "vae", "deep", "flow", "pca")),
)
"""In the order of their promise for their cost."""
LEAST_GAIN, STANDARD_ERRORS = 0.01, 2.0
_PROGRESS = "checkpoints/search.json"


@dataclass(frozen=True)
class Trial:
    """A candidate, as trained for one run."""

    candidate: Candidate
    adapters: list[Any]
    """One for each fold, of which the first is the run's own."""
    errors: np.ndarray
    """``[folds, windows]``, on validation rows."""


@dataclass(frozen=True)
class Choice:
    identity: Trial
    chosen: Trial
    rows: list[dict[str, Any]]
    """All that was tried, for the result."""


def select(training: AdapterTraining) -> tuple[list[Choice], list[str]]:
    """Each run's choice, and the names of the candidates that the budget left untried."""
    config, model = training.config, training.data.model
    base = Candidate("identity", head="before" if model.needs_head else "frozen")
    trials, untried = [_try(training, base)], []
    if config.adapter == "auto":
        untried = _search(training, trials)
    elif (named := _named(training, Candidate(config.adapter))) != base:
        trials.append(_try(training, named))
    blocks = training.data.validation // training.data.horizon
    choices = []
    for run, tried in enumerate(zip(*trials, strict=True)):
        gains = [gain(tried[0].errors, trial.errors, blocks) for trial in tried]
        clear = [index for index, (_, is_clear) in enumerate(gains) if is_clear]
        best = max(clear, key=lambda index: gains[index][0], default=0)
        best = best if config.adapter == "auto" else len(tried) - 1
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


def gain(identity: np.ndarray, errors: np.ndarray, blocks: np.ndarray) -> tuple[float, bool]:
    """The share of the identity's error that is saved, and whether that is more than luck.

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


def _named(training: AdapterTraining, candidate: Candidate) -> Candidate:
    """The candidate with the settings that the user gave."""
    config, unset = training.config, "before" if training.data.model.needs_head else "frozen"
    halves = candidate.halves if config.halves == "both" else config.halves
    return replace(candidate, halves=halves, head=unset if config.head == "auto" else config.head)


def _search(training: AdapterTraining, trials: list[list[Trial]]) -> list[str]:
    """Adds trials while there is time. A resumed search repeats the first one's decisions."""
    assert training.trainer.folder is not None
    config, model, path = training.config, training.data.model, training.trainer.folder / _PROGRESS
    seconds = json.loads(path.read_bytes()) if path.exists() else []
    tunes = bool(model.features) and not model.needs_head and config.head != "frozen"
    adapters = [
        one for one in AUTO if config.halves == "both" or one.adapter not in ("flow", "pca")
    ]
    candidates = [Candidate("identity", head="before")] * tunes
    candidates += dict.fromkeys(_named(training, one) for one in adapters)
    tuned = None
    for index, candidate in enumerate(candidates):
        # The next is taken to last as long as the one before it.
        expected = sum(seconds[:index]) + (seconds[index - 1] if index else 0)
        if expected >= config.budget * len(training.runs):
            return [one.name for one in candidates[index:]]
        began = time.monotonic()
        trials.append(_try(training, candidate, tuned))
        if tunes and not index and config.head == "auto":
            blocks = training.data.validation // training.data.horizon
            tuned = [gain(a.errors, b.errors, blocks)[1] for a, b in zip(*trials, strict=True)]
        if index == len(seconds):
            seconds.append(time.monotonic() - began)
            path.parent.mkdir(exist_ok=True)
            write_json(path, seconds)
    return []


def _try(
    training: AdapterTraining, candidate: Candidate, tuned: list[bool] | None = None
) -> list[Trial]:
    adapters, folds = training.train(candidate, tuned), training.folds
    return [
        Trial(
            replace(candidate, head="before") if tuned and tuned[run] else candidate,
            adapters[run * folds : (run + 1) * folds],
            errors,
        )
        for run, errors in enumerate(training.validation_errors(adapters))
    ]
