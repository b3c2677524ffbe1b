"""Training the candidates of a fit, and choosing one for each run on validation data."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np

from fmrl_jax.data import Trajectories, Window
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.learner import EnsembleLearner
from fmrl_jax.dynamics.networks.lookup import name_of
from fmrl_jax.dynamics.plan import Plan
from fmrl_jax.dynamics.scoring import mean_r2
from fmrl_jax.dynamics.training_data import TrainingData, standard_windows
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer


@dataclass(frozen=True)
class Fitted:
    """One run of one candidate."""

    learner: EnsembleLearner
    model: Ensemble | None
    """None if it diverged."""
    validation_r2: float
    curves: dict[str, np.ndarray]


def describe(learner: EnsembleLearner) -> dict[str, Any]:
    """What tells a candidate from the others. Only ``mlp`` has an activation to choose."""
    return {
        "network": name_of(learner.architecture),
        "history": learner.history,
        "loss_horizon": learner.loss_horizon,
        "activation": learner.activation if learner.network is None else None,
    }


@dataclass
class Fold:
    """Training and validation rows, and what has been trained on them."""

    name: str
    plan: Plan
    trainer: Trainer
    runs: list[Run]
    data: TrainingData
    validation: Window
    _fitted: dict[Any, Fitted] = field(default_factory=dict)

    @classmethod
    def prepare(
        cls,
        name: str,
        plan: Plan,
        trainer: Trainer,
        runs: list[Run],
        train: Trajectories,
        validation: Trajectories,
    ) -> "Fold":
        sizes = {"context": plan.context, "horizon": plan.horizon}
        data = TrainingData.from_trajectories(train, validation, **sizes)
        windows = standard_windows(data.coordinates, validation, **sizes, limit=plan.windows // 2)
        return cls(name, plan, trainer, runs, data, windows)

    @cached_property
    def test_windows(self) -> Window:
        plan = self.plan
        return standard_windows(
            self.data.coordinates, plan.test, plan.context, plan.horizon, plan.windows
        )

    def fit(self, learner: EnsembleLearner, indices: Iterable[int]) -> list[Fitted]:
        """These runs of a candidate, side by side. Runs that would be the same train once."""
        runs = {index: self._run(learner, index) for index in indices}
        keys = {index: (learner, repr(run)) for index, run in runs.items()}
        new = {key: index for index, key in reversed(keys.items()) if key not in self._fitted}
        if new:
            pending = {index: runs[index] for index in sorted(new.values())}
            for index, fitted in zip(pending, self._train(learner, pending), strict=True):
                self._fitted[keys[index]] = fitted
        return [self._fitted[key] for key in keys.values()]

    def _run(self, learner: EnsembleLearner, index: int) -> Run:
        run = self.runs[index]
        hparams = {**run.hparams, "decay_steps": float(self.plan.steps)}
        if learner.loss_horizon == 1:
            hparams = {name: hparams[name] for name in hparams if name != "weights"} | {"beta": 1.0}
        return Run(run.seed, hparams)

    def _train(self, learner: EnsembleLearner, runs: dict[int, Run]) -> Iterable[Fitted]:
        history, reach, about = learner.history, learner.loss_horizon, describe(learner)
        title = (
            f"history {history}, loss horizon {reach}, {about['activation'] or about['network']}"
        )
        kind = about["activation"] or "network"  # A user's name may be no name for a folder.
        stage = f"{self.name}history{history}-loss{reach}-{kind}-batch{learner.batch_size}"
        if any(trained == learner for trained, _ in self._fitted):
            stage += f"-from{min(runs)}"  # Other runs of this candidate have the plain name.
        training = self.trainer.train(
            stage,
            (self.name.replace("-", ": ") + title).capitalize(),
            learner,
            self.data,
            runs,
            steps=self.plan.steps,
            log_every=self.plan.log_every,
        )
        for place, (model, status) in enumerate(
            zip(training.models, training.statuses, strict=True)
        ):
            curves = {name: values[:, place] for name, values in training.history.items()}
            if status == "diverged":
                yield Fitted(learner, None, -np.inf, curves)
            else:
                yield Fitted(
                    learner, model, mean_r2(model, jax.random.key(0), self.validation), curves
                )


@dataclass(frozen=True)
class Choice:
    """The model of one run, and how it was chosen."""

    fitted: Fitted
    validation_r2: float
    selection: list[dict[str, Any]]
    cross_validation: dict[str, Any] | None


def choose(candidates: list[EnsembleLearner], main: Fold, folds: list[Fold]) -> list[Choice]:
    """For each run, the candidate with the best validation R², trained on the main fold."""
    indices = range(len(main.runs))
    fitted = [[fold.fit(learner, indices) for learner in candidates] for fold in folds or [main]]
    scores = np.array([[[one.validation_r2 for one in row] for row in rows] for rows in fitted])
    means = scores.mean(axis=0)
    # Validation rows that never vary give no R²; they still rank above a divergence.
    winners = np.nan_to_num(means, nan=np.finfo(float).min, neginf=-np.inf).argmax(axis=0)
    for place, learner in enumerate(candidates):
        main.fit(learner, np.flatnonzero(winners == place).tolist())
    tests = [fold.test_windows for fold in folds]

    choices = []
    for index, winner in enumerate(winners):
        selection = [
            {
                "run": index,
                **describe(learner),
                "validation_r2_mean": means[place, index],
                "chosen": place == winner,
            }
            for place, learner in enumerate(candidates)
        ]
        spread = None
        if folds:
            models = [rows[winner][index].model for rows in fitted]
            tested = [
                np.nan if model is None else mean_r2(model, jax.random.key(0), windows)
                for model, windows in zip(models, tests, strict=True)
            ]
            spread = {
                "validation_r2_by_fold": scores[:, winner, index],
                "r2_by_fold": tested,
                "r2_mean": np.mean(tested),
                "r2_std": np.std(tested, ddof=1),
            }
        (final,) = main.fit(candidates[winner], [index])
        choices.append(Choice(final, float(means[winner, index]), selection, spread))
    return choices
