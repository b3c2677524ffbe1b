"""The whole of a fit from arrays: split, train the candidates, choose one, and calibrate it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar, cast

import flax.linen as nn
import jax
from jaxtyping import ArrayLike

from fmrl_jax.data import Trajectories, load_trajectories
from fmrl_jax.data.files.saving import with_schema
from fmrl_jax.data.segments import align
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.folds import Fitted, Fold
from fmrl_jax.dynamics.plan import Plan, plan_fit, run_hparams
from fmrl_jax.dynamics.pretraining import FAMILY_EPISODES, Stream, for_task
from fmrl_jax.dynamics.refits import all_rows, refit
from fmrl_jax.dynamics.scoring import Scores, calibrate, score
from fmrl_jax.dynamics.selection import Choice, against_pretrained, choose
from fmrl_jax.dynamics.settings import FitSettings
from fmrl_jax.dynamics.training_data import TrainingData
from fmrl_jax.dynamics.transfer import ColumnMap, Transfer
from fmrl_jax.envs.collection import collect_episodes
from fmrl_jax.envs.excitation import Excitation
from fmrl_jax.envs.make import TaskLike, make_env
from fmrl_jax.envs.spec import require_vectors, schema_of, spec_of
from fmrl_jax.errors import DivergedError, InputError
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
    init: Ensemble | None = None,
    init_map: ColumnMap = (),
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
        init: A fitted model to train on from. Validation then chooses between it as it is, a
            partial and a full adaptation of it, and the candidates from scratch.
        init_map: The data's name for each of that model's columns that has another.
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
    if init is None and init_map:
        raise InputError("`init_map` names the columns of `init`. Give both, or neither.")
    transfer = None if init is None else Transfer.of(init, trajectories.schema, init_map)
    test = test and align(test, trajectories.schema)
    return _fit_one(plan_fit(chosen, trajectories, test, transfer=transfer), seed, trainer)


def pretrain(
    env: TaskLike,
    network: DynamicsNetwork | nn.Module | type | str | None = None,
    steps: int | None = None,
    seed: int = 0,
    *,
    episodes: int = FAMILY_EPISODES,
    num_envs: int | None = None,
    trainer: Trainer | None = None,
    **settings: object,
) -> Ensemble:
    """Learn a calibrated model on a task's ever fresh episodes, as ``fmrl fit TASK --stream`` does.

    Args:
        env: The task, or its name. For a family of systems, call ``make_env`` with ``randomise``.
        network: As for ``fit_dynamics``. By default a randomised task gets a ``ContextNetwork``.
        steps: Those of the optimiser (4,000). Each also steps every environment once.
        seed: That of the weights and of the episodes that they train on.
        episodes: How many others are collected, for the scales, the choice and the calibration.
        num_envs: The environments of each member: 128, and more on an accelerator.
        trainer: One with a folder adds checkpoints, a log and progress.
        **settings: Any other field of ``FitSettings``.

    Returns:
        The ensemble, in the task's units.

    Raises:
        DivergedError: If no candidate's training stayed finite.
    """
    given = {"network": "auto" if network is None else network, "steps": steps}
    chosen = for_task(make_settings(FitSettings, given | settings), env := make_env(env))
    for name, value in {"seed": seed, "num_envs": 1 if num_envs is None else num_envs}.items():
        check_range(f"`{name}`", value, *RANGES[name])
    require_vectors(spec := spec_of(env), "A world model")
    stream, key = Stream.of(env, num_envs), jax.random.key(chosen.data_seed)
    arrays = collect_episodes(env, key, episodes=episodes, policy=Excitation(spec))
    data = load_trajectories(with_schema(arrays, schema_of(env)))
    return _fit_one(plan_fit(chosen, data, stream=stream), seed, trainer)


def _fit_one(plan: Plan, seed: int, trainer: Trainer | None) -> Ensemble:
    fitting = Fitting.prepare(plan, [Run(seed, run_hparams(plan.settings))], trainer or Trainer())
    (choice,) = fitting.choose()
    if choice.fitted.model is None:
        raise DivergedError("Training diverged, so there is no model. Lower `learning_rate`.")
    model = fitting.calibrate(choice.fitted.model)
    final = fitting.refit(choice.fitted, model, 0) if plan.settings.refit else model
    if final is None:
        raise DivergedError("Training on all the rows diverged. Leave out `refit`.")
    return final


@dataclass(frozen=True)
class Fitting:
    """The stages of a fit, for any number of runs side by side."""

    plan: Plan
    main: Fold
    folds: list[Fold]

    @classmethod
    def prepare(cls, plan: Plan, runs: Sequence[Run], trainer: Trainer) -> "Fitting":
        def fold(name: str, *parts: Trajectories) -> Fold:
            return Fold.prepare(name, plan, trainer, list(runs), *parts)

        folds = [fold(f"fold{number}-", *parts) for number, parts in enumerate(plan.folds, start=1)]
        return cls(plan, fold("", plan.split.train, plan.split.validation), folds)

    def choose(self, *, one_step: bool = False) -> list[Choice]:
        """Each run's best candidate, or its best one-step baseline, not yet calibrated."""
        candidates = self.plan.one_step if one_step else self.plan.candidates
        choices = choose(candidates, self.main, self.folds)
        pretrained = self.plan.transfer is not None and not one_step
        return against_pretrained(choices, self.main) if pretrained else choices

    def calibrate(self, model: Model) -> Model:
        """The model with intervals that hold on the validation windows."""
        key, _ = jax.random.split(jax.random.key(0))
        return cast(Model, calibrate(model, key, self.main.validation))

    def refit(self, fitted: Fitted, calibrated: Ensemble, index: int) -> Ensemble | None:
        """A run's winner, trained on all the rows, or None if that diverged. No rows are left to
        calibrate it on, so it keeps the calibration that it had."""
        model = refit(self.main, self.all_rows, fitted, index)
        return None if model is None else model.replace(calibration=calibrated.calibration)

    @cached_property
    def all_rows(self) -> TrainingData:
        return all_rows(self.main, self.plan.data)

    def score(self, model: FittedModel) -> Scores:
        """Its scores on the test windows."""
        return score(model, jax.random.split(jax.random.key(0))[1], self.main.test_windows)
