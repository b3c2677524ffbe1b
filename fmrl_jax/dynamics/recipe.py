"""The whole of a fit from arrays: split, train the candidates, choose one, and calibrate it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar, cast

import flax.linen as nn
import jax
from jaxtyping import ArrayLike

from fmrl_jax.data import Trajectories, load_trajectories
from fmrl_jax.data.segments import align
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.folds import Fitted, Fold
from fmrl_jax.dynamics.plan import Plan, plan_fit, run_hparams
from fmrl_jax.dynamics.refits import all_rows, refit
from fmrl_jax.dynamics.scoring import Scores, calibrate, score
from fmrl_jax.dynamics.selection import Choice, choose
from fmrl_jax.dynamics.settings import FitSettings
from fmrl_jax.dynamics.training_data import TrainingData
from fmrl_jax.errors import DivergedError
from fmrl_jax.interfaces import DynamicsNetwork
from fmrl_jax.runs import Run, Trainer
from fmrl_jax.settings import RANGES, check_range, make_settings

Model = TypeVar("Model", bound=FittedModel)


def fit_dynamics(
    trajectories: Trajectories | Mapping[str, ArrayLike],
    network: DynamicsNetwork | nn.Module | type | str | None = None,
    horizon: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    *,
    test: Trajectories | None = None,
    trainer: Trainer | None = None,
    **settings: object,
) -> Ensemble:
    """Learn a calibrated model of a system, as ``fmrl fit`` does, and with the same numbers.

    The data is split into training, validation and test rows. Validation chooses among the
    candidates and calibrates the winner. The test rows are left untouched, unless
    ``refit`` asks to train the winner again on all the rows.

    Args:
        trajectories: From ``data.load_trajectories``, or arrays that it reads.
        network: The members' architecture: a ``DynamicsNetwork``, a flax module, the class of
            either, or a name such as ``"gru"``. By default validation chooses an ``MLP``
            or, on a machine's log, a ``StateSpace``.
        horizon: The steps to validate and calibrate over: 100, or fewer for short episodes.
        steps: Those of the optimiser for each candidate. By default they grow with the data.
        seed: That of the weights and the batches.
        test: Held-out recordings of your own. With them, no test rows are split off.
        trainer: One with a folder adds checkpoints, a log and progress.
        **settings: Any other field of ``FitSettings``, such as ``members`` or ``loss_horizon``.

    Returns:
        The ensemble, in the data's own units.

    Raises:
        DivergedError: If no candidate's training stayed finite.
    """
    given = {"network": "auto" if network is None else network, "horizon": horizon, "steps": steps}
    chosen = make_settings(FitSettings, given | settings)
    check_range("`seed`", seed, *RANGES["seed"])
    if not isinstance(trajectories, Trajectories):
        trajectories = load_trajectories(trajectories)
    runs = [Run(seed, run_hparams(chosen))]
    plan = plan_fit(chosen, trajectories, test and align(test, trajectories.schema))
    fitting = Fitting.prepare(plan, runs, trainer or Trainer())
    (choice,) = fitting.choose()
    if choice.fitted.model is None:
        raise DivergedError("Training diverged, so there is no model. Lower `learning_rate`.")
    model = fitting.calibrate(choice.fitted.model)
    model = fitting.refit(choice.fitted, model, 0) if chosen.refit else model
    if fitting.failed_refits:
        raise DivergedError("Training on all the rows diverged. Leave out `refit`.")
    return model


@dataclass(frozen=True)
class Fitting:
    """The stages of a fit, for any number of runs side by side."""

    plan: Plan
    main: Fold
    folds: list[Fold]
    failed_refits: set[int] = field(default_factory=set)
    """The runs whose ``refit`` diverged."""

    @classmethod
    def prepare(cls, plan: Plan, runs: Sequence[Run], trainer: Trainer) -> "Fitting":
        def fold(name: str, *parts: Trajectories) -> Fold:
            return Fold.prepare(name, plan, trainer, list(runs), *parts)

        folds = [fold(f"fold{number}-", *parts) for number, parts in enumerate(plan.folds, start=1)]
        return cls(plan, fold("", plan.split.train, plan.split.validation), folds)

    def choose(self, *, one_step: bool = False) -> list[Choice]:
        """Each run's best candidate, or its best one-step baseline, not yet calibrated."""
        candidates = self.plan.one_step if one_step else self.plan.candidates
        return choose(candidates, self.main, self.folds)

    def calibrate(self, model: Model) -> Model:
        """The model with intervals that hold on the validation windows."""
        key, _ = jax.random.split(jax.random.key(0))
        return cast(Model, calibrate(model, key, self.main.validation))

    def refit(self, fitted: Fitted, calibrated: Ensemble, index: int) -> Ensemble:
        """A run's winner, trained on all the rows. No rows are left to calibrate it on, so it keeps
        the calibration that it had. If training diverges, it stays as it was."""
        model = refit(self.main, self.all_rows, fitted, index)
        if model is None:
            self.failed_refits.add(index)
            return calibrated
        return model.replace(calibration=calibrated.calibration)

    @cached_property
    def all_rows(self) -> TrainingData:
        return all_rows(self.main, self.plan.data)

    def score(self, model: FittedModel) -> Scores:
        """Its scores on the test windows."""
        return score(model, jax.random.split(jax.random.key(0))[1], self.main.test_windows)
