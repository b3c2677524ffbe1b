"""Training one kind of adapter for every run and fold, stage after stage."""

import itertools
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import ArrayLike, Float

from fmrl_jax.adapters.adapter import UNTRAINED, VARIATIONAL, Adapter, Design
from fmrl_jax.adapters.closed_form import closed_form_adapter
from fmrl_jax.adapters.errors import errors_of
from fmrl_jax.adapters.learner import AdapterLearner, Objective
from fmrl_jax.adapters.plan import Plan
from fmrl_jax.adapters.rows import observed_mean
from fmrl_jax.adapters.settings import BATCH_SIZE, Kind
from fmrl_jax.adapters.training_data import SeriesData
from fmrl_jax.pretrained.series_loading import HostFamily
from fmrl_jax.runs.progress import progress_bar
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer

Adapters: TypeAlias = list[Adapter | None]
"""One for each fold of each run, and None where training diverged."""
VALIDATIONS = 4
CACHED_STEPS, CACHED_RATES = 5, (0.04, 0.2, 1, 5)
"""The factors on the steps and on the learning rate of a stage that need not run the model."""
_create = jax.jit(Adapter.create, static_argnums=1)


@dataclass(frozen=True)
class Candidate:
    """A way to adapt the model. Its fields mean what those of ``ForecastSettings`` do."""

    adapter: Kind
    halves: str = "both"
    head: str = "frozen"

    @property
    def name(self) -> str:
        half = f" {self.halves}" * (self.halves != "both")
        when = f" {self.head}" * (self.adapter != "identity")
        return self.adapter + half + f", head tuned{when}" * (self.head != "frozen")


class AdapterTraining:
    """Trains candidates for all runs of a plan. They share the tuned head and cached forecasts."""

    def __init__(self, plan: Plan, trainer: Trainer, first: int = 0) -> None:
        """``first`` is the place of the plan's first run, where a folder has earlier ones."""
        self.plan, self.trainer, self._first = plan, trainer, first
        self.folds = len(plan.data.counts)
        self._run_folds = [(run, fold) for run in plan.runs for fold in range(self.folds)]
        self._zero_head = np.zeros((plan.data.model.features, plan.data.horizon), np.float32)

    def train(self, candidate: Candidate, tuned: list[bool] | None = None) -> Adapters:
        """``tuned`` says which runs start from the tuned head; by default the candidate does."""
        settings, kind = self.plan.settings, candidate.adapter
        adapters = self._untrained(candidate)
        before = candidate.head == "before" or self.plan.data.model.needs_head
        before |= kind == "identity" and candidate.head != "frozen"
        if any(uses := np.repeat(tuned or [before] * len(self.plan.runs), self.folds)):
            for place, (adapter, head) in enumerate(zip(adapters, self._tuned_heads, strict=True)):
                head = head if uses[place] else self._zero_head
                adapters[place] = None if head is None else adapter and adapter.with_head(head)
        if kind == "identity":
            return adapters

        both = candidate.halves == "both"
        groups: tuple[str, ...] = ("encoder", "decoder", "flow") if both else (candidate.halves,)
        groups += ("log_sigma",) * (settings.learn_sigma and kind in VARIATIONAL)
        stages: list[tuple[Objective, tuple[str, ...]]] = []
        if kind not in UNTRAINED and settings.training != "supervised":
            stages.append(("reconstruction", groups))
        if kind not in UNTRAINED and settings.training != "reconstruction":
            stages.append(("forecast", groups + ("head",) * (candidate.head == "with")))
        if candidate.head in ("with", "after") and not (stages and "head" in stages[-1][1]):
            stages.append(("forecast", ("head",)))
        for index, (objective, trains) in enumerate(stages):
            stage = f"{kind}-{candidate.halves}-{index}"
            title = f"{kind}: {'its head' if trains == ('head',) else objective}"
            adapters = self._stage(stage, title, adapters, objective, trains)
        return adapters

    def validation_errors(self, adapters: Adapters) -> Float[np.ndarray, "runs folds windows"]:
        """Mean squared errors, which are infinite after a divergence."""
        data = self.plan.data
        found = np.full((len(adapters), data.validation.shape[1]), np.inf)
        for place, adapter in enumerate(adapters):
            if adapter is not None:
                windows = data.validation[place % self.folds]
                errors = errors_of(self.plan.adapted(adapter), data.rows, windows, data.context)
                observed = data.rows.observed(windows, 0, data.horizon)
                found[place] = observed_mean(errors**2, observed, axis=(1, 2), dtype=float)
        return np.where(np.isnan(found), np.inf, found).reshape(len(self.plan.runs), self.folds, -1)

    def _untrained(self, candidate: Candidate) -> Adapters:
        return [self._new(candidate.adapter, run) for run, _ in self._run_folds]

    def _new(self, kind: Kind, run: Run) -> Adapter:
        settings, data = self.plan.settings, self.plan.data
        revin = settings.revin == "on" and settings.adapter != "closed-form"
        design = Design(kind=kind, revin=revin)
        if kind not in ("identity", "closed-form"):
            design = replace(
                design, components=settings.components, hidden=settings.hidden, pca=settings.pca
            )
        rates = {name: run.hparams[name] for name in ("sigma", "dropout")}
        adapter = _create(jax.random.key(run.seed), design, data.axes, **rates)
        return closed_form_adapter(adapter, data) if kind == "closed-form" else adapter

    @cached_property
    def _tuned_heads(self) -> list[Float[ArrayLike, "features horizon"] | None]:
        """The model's head, tuned with no adapter."""
        adapters = self._untrained(Candidate("identity"))
        adapters = self._stage("head", "The model's head", adapters, "forecast", ("head",))
        return [None if one is None else one.params["head"] for one in adapters]

    @cached_property
    def _cached_data(self) -> SeriesData:
        """The data with the bare model's forecasts of it."""
        identity = self.plan.adapted(self._new("identity", self.plan.runs[0]))
        with progress_bar("Reading the training rows") if self.trainer.folder else nullcontext():
            return self.plan.data.read_by(identity)

    def _stage(
        self,
        stage: str,
        title: str,
        adapters: Adapters,
        objective: Objective,
        trains: tuple[str, ...],
    ) -> Adapters:
        """The adapters after the groups of weights in ``trains`` have learned."""
        settings, data = self.plan.settings, self.plan.data
        starts = {place: one for place, one in enumerate(adapters) if one is not None}
        if not starts:
            return adapters
        first = next(iter(starts.values()))
        if "head" in trains and "head" not in first.params:
            starts = {place: one.with_head(self._zero_head) for place, one in starts.items()}
        learner = AdapterLearner(
            design=first.design,
            trains=trains,
            head="head" in first.params,
            objective=objective,
            batch_size=settings.batch_size or BATCH_SIZE,
        )
        # Where the model's input stays the series itself, its forecasts are cached. Steps are then
        # so cheap that there are more of them, at several rates.
        cached = objective == "forecast" and "encoder" not in trains
        cached = cached and all(map(_encoder_is_identity, starts.values()))
        steps = settings.steps * (CACHED_STEPS if cached else 1)
        factors = CACHED_RATES if cached else (1,)
        if cached or isinstance(data.model.family, HostFamily):  # Torch has its own threads.
            learner = replace(learner, batch_parts=1)
        runs = []
        for (place, adapter), factor in itertools.product(starts.items(), factors):
            run, fold = self._run_folds[place]
            own = {"fold": fold, "start": ravel_pytree(adapter)[0], "decay_steps": float(steps)}
            own["learning_rate"] = factor * run.hparams["learning_rate"]
            hparams = {**run.hparams, **own}
            runs.append((self._first + place // self.folds, replace(run, hparams=hparams)))
        stage += f"-from{self._first}" * bool(self._first)
        data, every = self._cached_data if cached else data, min(-(-steps // VALIDATIONS), 100)
        training = self.trainer.train(
            stage, title, learner, data, runs, steps=steps, log_every=every
        )

        losses = np.full((len(adapters), len(factors)), np.inf)
        ends = zip(training.states, training.statuses, strict=True)
        losses[list(starts)] = np.reshape(
            [state.best_loss if status == "finished" else np.inf for state, status in ends],
            (len(starts), -1),
        )
        # The folds of one run share a rate.
        best = losses.reshape(len(self.plan.runs), self.folds, -1).sum(axis=1).argmin(axis=1)
        trained: Adapters = [None] * len(adapters)
        for index, place in enumerate(starts):
            if np.isfinite(losses[place, rate := best[place // self.folds]]):
                trained[place] = training.models[index * len(factors) + rate]
        return trained


def _encoder_is_identity(adapter: Adapter) -> bool:
    if adapter.design.kind != "linear" or adapter.design.pca:
        return adapter.design.kind == "identity"
    kernel, bias = (adapter.params["encoder"][name] for name in ("kernel", "bias"))
    return np.array_equal(kernel, np.eye(len(kernel))) and not bias.any()
