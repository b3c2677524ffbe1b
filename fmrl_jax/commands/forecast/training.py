"""Training one kind of adapter for every run and fold, stage after stage."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from fmrl_jax.adapters import Adapted, Adapter, AdapterLearner, Design, SeriesData
from fmrl_jax.adapters.adapter import UNTRAINED, VARIATIONAL
from fmrl_jax.adapters.closed_form import closed_form_adapter
from fmrl_jax.adapters.scoring import errors_of
from fmrl_jax.commands.forecast.config import ForecastConfig
from fmrl_jax.pretrained.series_loading import HostFamily
from fmrl_jax.runs.progress import progress_bar
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer

VALIDATIONS = 4
CHEAP_STEPS, CHEAP_RATES = 5, (0.04, 0.2, 1, 5)
_create = jax.jit(Adapter.create, static_argnums=1)


@dataclass(frozen=True)
class Candidate:
    adapter: Any
    halves: str = "both"
    head: str = "frozen"

    @property
    def name(self) -> str:
        half = f" {self.halves}" * (self.halves != "both")
        when = f" {self.head}" * (self.adapter != "identity")
        return self.adapter + half + f", head tuned{when}" * (self.head != "frozen")


class AdapterTraining:
    """Its lists have an entry for each fold of each run, and None where training diverged."""

    def __init__(
        self, config: ForecastConfig, data: SeriesData, runs: list[Run], trainer: Trainer
    ) -> None:
        self.config, self.data, self.trainer, self.runs = config, data, trainer, runs
        self.folds = len(data.counts)
        self.slots = [(run, fold) for run in runs for fold in range(self.folds)]
        self._blank = np.zeros((data.model.features, data.horizon), np.float32)

    def train(self, candidate: Candidate, tuned: list[bool] | None = None) -> list[Any]:
        """``tuned`` says which runs start from the tuned head, if not the candidate itself."""
        config, design = self.config, self._design(candidate)
        adapters: list[Any] = [self._new(design, run) for run, _ in self.slots]
        before = candidate.head == "before" or self.data.model.needs_head
        if design.kind == "identity" and candidate.head != "frozen":
            before = True
        if any(uses := np.repeat(tuned or [before] * len(self.runs), self.folds)):
            heads = zip(self._heads, uses, strict=True)
            adapters = [
                None if head is None else adapter.with_head(head)
                for adapter, head in zip(
                    adapters, (h if used else self._blank for h, used in heads), strict=True
                )
            ]
        if design.kind == "identity":
            return adapters

        both = candidate.halves == "both"
        halves = ("encoder", "decoder", "flow") if both else (candidate.halves,)
        trains = halves + ("log_sigma",) * (config.learn_sigma and design.kind in VARIATIONAL)
        stages: list[tuple[str, tuple[str, ...]]] = []
        if design.kind not in UNTRAINED:
            stages += [("reconstruction", trains)] * (config.training != "supervised")
            trains += ("head",) * (candidate.head == "with")
            stages += [("forecast", trains)] * (config.training != "reconstruction")
        if candidate.head in ("with", "after") and not (stages and "head" in stages[-1][1]):
            stages.append(("forecast", ("head",)))
        for index, (objective, groups) in enumerate(stages):
            stage = f"{design.kind}-{candidate.halves}-{index}"
            task = "its head" if groups == ("head",) else objective
            adapters = self._stage(stage, f"{design.kind}: {task}", adapters, objective, groups)
        return adapters

    def validation_errors(self, adapters: list[Any]) -> np.ndarray:
        """``[runs, folds, windows]`` mean squared errors, which are infinite after a divergence."""
        data, found = self.data, []
        for adapter, (_, fold) in zip(adapters, self.slots, strict=True):
            windows = data.validation[fold]
            errors = np.full((len(windows), 1, 1), np.inf)
            if adapter is not None:
                errors = errors_of(self.predictor(adapter), data.values, windows, data.context)
            found.append(
                np.nan_to_num(
                    np.mean(errors**2, axis=(1, 2), dtype=float), nan=np.inf, posinf=np.inf
                )
            )
        return np.reshape(found, (len(self.runs), self.folds, -1))

    def predictor(self, adapter: Adapter) -> Adapted:
        return Adapted(self.data.model, adapter, self.data.horizon)

    def _design(self, candidate: Candidate) -> Design:
        config = self.config
        if candidate.adapter in ("identity", "closed-form"):
            revin = config.revin == "on" and config.adapter != "closed-form"
            return Design(kind=candidate.adapter, revin=revin)
        return Design(
            kind=candidate.adapter,
            components=config.components,
            hidden=tuple(config.hidden),
            revin=config.revin == "on",
            pca=config.pca,
        )

    def _new(self, design: Design, run: Run) -> Adapter:
        rates = {name: run.hparams[name] for name in ("sigma", "dropout")}
        adapter = _create(jax.random.key(run.seed), design, self.data.axes, **rates)
        return closed_form_adapter(adapter, self.data) if design.kind == "closed-form" else adapter

    @cached_property
    def _heads(self) -> list[Any]:
        """The model's head tuned with no adapter, which all candidates share."""
        design = self._design(Candidate("identity"))
        adapters = [self._new(design, run) for run, _ in self.slots]
        adapters = self._stage("head", "The model's head", adapters, "forecast", ("head",))
        return [one and one.params["head"] for one in adapters]

    def _stage(
        self, stage: str, title: str, adapters: list[Any], objective: Any, trains: tuple[str, ...]
    ) -> list[Any]:
        config, data = self.config, self.data
        alive = {slot: one for slot, one in enumerate(adapters) if one is not None}
        if not alive:
            return adapters
        first = next(iter(alive.values()))
        if "head" in trains and "head" not in first.params:
            alive = {slot: one.with_head(self._blank) for slot, one in alive.items()}
        learner = AdapterLearner(
            design=first.design,
            trains=trains,
            head="head" in first.params,
            objective=objective,
            batch_size=config.batch_size,
        )
        # Where the model's input stays the series itself, it is read once. Steps are then so cheap
        # that there are more of them, at several rates.
        cheap = (
            objective == "forecast"
            and "encoder" not in trains
            and all(map(_passes, alive.values()))
        )
        steps, factors = (
            (CHEAP_STEPS * config.steps, CHEAP_RATES) if cheap else (config.steps, (1,))
        )
        if cheap or isinstance(data.model.family, HostFamily):  # Torch has its own threads.
            learner = replace(learner, batch_parts=1)
        runs = []
        for (slot, adapter), factor in itertools.product(alive.items(), factors):
            run, fold = self.slots[slot]
            own = {"fold": fold, "start": ravel_pytree(adapter)[0], "decay_steps": float(steps)}
            own["learning_rate"] = factor * run.hparams["learning_rate"]
            runs.append((slot // self.folds, replace(run, hparams={**run.hparams, **own})))
        every = min(-(-steps // VALIDATIONS), 100)
        training = self.trainer.train(
            stage, title, learner, self._read if cheap else data, runs, steps=steps, log_every=every
        )
        losses = np.full((len(adapters), len(factors)), np.inf)
        reached = zip(training.states, training.statuses, strict=True)
        losses[list(alive)] = np.reshape(
            [state.best_loss if status == "finished" else np.inf for state, status in reached],
            (len(alive), -1),
        )
        best = losses.reshape(len(self.runs), self.folds, -1).sum(axis=1).argmin(axis=1)
        trained: list[Any] = [None] * len(adapters)
        for place, slot in enumerate(alive):
            if np.isfinite(losses[slot, rate := best[slot // self.folds]]):
                trained[slot] = training.models[place * len(factors) + rate]
        return trained

    @cached_property
    def _read(self) -> SeriesData:
        identity = self._new(self._design(Candidate("identity")), self.runs[0])
        with progress_bar("Reading the training rows"):
            return self.data.read_by(self.predictor(identity))


def _passes(adapter: Adapter) -> bool:
    """Whether the encoder hands the model each series as it is."""
    if adapter.design.kind != "linear" or adapter.design.pca:
        return adapter.design.kind == "identity"
    kernel, bias = (adapter.params["encoder"][name] for name in ("kernel", "bias"))
    return np.array_equal(kernel, np.eye(len(kernel))) and not bias.any()
