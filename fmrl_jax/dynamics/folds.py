"""Training candidates on one division of the rows into training and validation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np

from fmrl_jax.capabilities import follows
from fmrl_jax.data import Trajectories, Window
from fmrl_jax.dynamics import race
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.free_runs import free_run
from fmrl_jax.dynamics.gauss_newton import GaussNewtonLearner
from fmrl_jax.dynamics.learner import EnsembleLearner
from fmrl_jax.dynamics.member import bind, new_params
from fmrl_jax.dynamics.networks.lookup import name_of
from fmrl_jax.dynamics.networks.protocols import StartsFromData
from fmrl_jax.dynamics.networks.state_space import StateSpace
from fmrl_jax.dynamics.plan import Plan, log_every
from fmrl_jax.dynamics.scoring import mean_scores
from fmrl_jax.dynamics.training_data import TrainingData, standard_windows
from fmrl_jax.dynamics.transfer import RATES, adaptation_of, flat_start
from fmrl_jax.runs.ahead import Ahead
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer

LOST = 0.5
"""Free runs with a greater MSE have all lost the system, and which did so worst is chance."""
ADAPTED = {"none": "as it is", "partial": "partly adapted", "full": "fully adapted"}


@dataclass(frozen=True)
class Fitted:
    """One run of one candidate."""

    learner: EnsembleLearner
    model: Ensemble | None
    """None if it diverged or was dropped."""
    curves: dict[str, np.ndarray]
    validation_r2: float = -np.inf
    validation_mse: float = np.inf
    free_run_mse: float = np.nan
    """On the validation rows, where that helps to choose."""
    dropped_at: int | None = None
    """The step at which it lost a race."""
    untouched: bool = False
    """Whether it is the model of ``init`` as it came, which its learner never trained."""

    @property
    def about(self) -> dict[str, Any]:
        return describe(self.learner) | ({"adaptation": "none"} if self.untouched else {})


def describe(learner: EnsembleLearner) -> dict[str, Any]:
    """What tells a candidate from the others. Only ``mlp`` has an activation to choose."""
    network = learner.architecture
    about = {
        "network": name_of(network),
        "history": learner.history,
        "loss_horizon": learner.loss_horizon,
        "activation": learner.activation if learner.network is None else None,
        "optimiser": "gauss-newton"
        if isinstance(learner, GaussNewtonLearner)
        else learner.optimiser,
    }
    if adaptation := adaptation_of(learner):
        about["adaptation"] = adaptation
    if isinstance(network, StateSpace):
        about |= {"order": network.order, "linear": not network.units}
        about |= {"delays": network.delays, "integrators": network.integrators}
    return about


def kind_in_words(about: Mapping[str, Any]) -> str:
    """What ``describe`` says of the network, for a person."""
    if "adaptation" in about:
        return f"pretrained {about['network']}, {ADAPTED[about['adaptation']]}"
    if "order" not in about:
        return f"{about.get('network', 'mlp')} {about['activation'] or ''}".strip()
    parts = [f"{'linear ' * about['linear']}state-space of order {about['order']}"]
    parts += ["integrating"] * bool(about["integrators"])
    parts += [f"delayed by {'/'.join(map(str, about['delays']))}"] * bool(about["delays"])
    return ", ".join(parts)


@dataclass
class Fold:
    """Training and validation rows, and what has been trained on them."""

    name: str
    plan: Plan
    trainer: Trainer
    runs: list[Run]
    data: TrainingData
    held_out: Trajectories
    validation: Window
    _fitted: dict[Any, Fitted] = field(default_factory=dict)
    _starts: dict[EnsembleLearner, dict[str, np.ndarray]] = field(default_factory=dict)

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
        coordinates, sizes = plan.coordinates_of(train), (plan.context, plan.horizon)
        data = TrainingData.in_coordinates(coordinates, train, validation, *sizes)
        windows = standard_windows(coordinates, validation, *sizes, plan.windows // 2)
        return cls(name, plan, trainer, runs, data, validation, windows)

    @cached_property
    def test_windows(self) -> Window:
        plan = self.plan
        return standard_windows(
            self.data.coordinates, plan.test, plan.context, plan.horizon, plan.windows
        )

    def fit_all(self, learners: Sequence[EnsembleLearner], racing: bool) -> list[list[Fitted]]:
        """Every run of each candidate. In a race, each must keep up with those trained before it.

        The baseline's candidates race only each other, so that its best one trains to the end.
        """
        indices, baselines = range(len(self.runs)), self.plan.one_step
        order = sorted(learners, key=lambda learner: learner not in baselines)
        done: dict[EnsembleLearner, list[Fitted]] = {}
        with Ahead(self.trainer) as ahead:
            trained = {learner for learner, *_ in self._fitted}
            for learner in [one for one in order if one not in trained][1:]:
                runs = self._distinct(
                    learner, dict.fromkeys(indices, race.bar(()) if racing else None)
                )
                steps = self.plan.steps_of(learner)
                stage = self.stage(learner), learner, self.data, list(runs.values())
                ahead.compile(*stage, steps, log_every(steps))
            for learner in order:
                ahead.wait_for(self.stage(learner))
                rivals = [
                    x for one, x in done.items() if one in baselines or learner not in baselines
                ]
                bars = {i: self._bar(learner, [row[i] for row in rivals]) for i in indices}
                done[learner] = self.fit(learner, indices, bars if racing else None)
        return [done[learner] for learner in learners]

    def fit(
        self,
        learner: EnsembleLearner,
        indices: Iterable[int],
        bars: Mapping[int, np.ndarray] | None = None,
    ) -> list[Fitted]:
        """These runs of a candidate, side by side. Runs that would be the same train once."""
        given = {index: None if bars is None else bars[index] for index in indices}
        keys = {index: self._key(learner, index, bar) for index, bar in given.items()}
        new = {index: bar for index, bar in given.items() if keys[index] not in self._fitted}
        if pending := self._distinct(learner, new):
            for index, fitted in zip(pending, self._train(learner, pending), strict=True):
                self._fitted[keys[index]] = fitted
        return [self._fitted[key] for key in keys.values()]

    def run(self, learner: EnsembleLearner, index: int) -> Run:
        """The run's own hparams, as this candidate takes them."""
        run = self.runs[index]
        hparams = {**run.hparams, "decay_steps": float(self.plan.steps_of(learner))}
        if adaptation := adaptation_of(learner):
            # Decay would pull the weights toward zero, and not toward where they began.
            rate = RATES[adaptation] * hparams["learning_rate"]
            hparams = {x: hparams[x] for x in hparams if x != "entropy"}
            hparams |= {"learning_rate": rate, "weight_decay": 0.0}
        if learner.loss_horizon == 1:
            hparams = {name: hparams[name] for name in hparams if name != "weights"} | {"beta": 1.0}
        return Run(run.seed, hparams)

    def start(self, learner: EnsembleLearner) -> dict[str, np.ndarray]:
        """The hparam of the weights that it inherits or finds in the training rows, if it does."""
        coordinates, transfer = self.data.coordinates, self.plan.transfer
        if learner not in self._starts:
            network = bind(learner.architecture, coordinates)
            if transfer and adaptation_of(learner):
                known = transfer.weights
            elif follows(network, StartsFromData):
                known = network.starting_weights(self.data.train)
            else:
                return {}
            like = jax.eval_shape(
                lambda: new_params(jax.random.key(0), learner.architecture, coordinates)
            )
            self._starts[learner] = {"start": flat_start(known, like, learner.starts)}
        return self._starts[learner]

    def pretrained(self) -> list[list[Fitted]]:
        """Every run of the model of ``init`` as it is, if it can serve so, and of adapting it."""
        assert self.plan.transfer is not None
        found = self.fit_all(self.plan.adaptations, racing=False)
        if (model := self.plan.transfer.as_it_is(self.data.coordinates)) is None:
            return found
        scores = mean_scores(model, jax.random.key(0), self.validation)
        untouched = Fitted(self.plan.adaptations[-1], model, {}, *scores, untouched=True)
        return [[untouched] * len(self.runs), *found]

    def stage(self, learner: EnsembleLearner) -> str:
        about = describe(learner)
        kind = about["activation"] or about.get(
            "adaptation", "network"
        )  # A user's name may be no name for a folder.
        if "order" in about:
            kind = f"order{about['order']}" + "-linear" * about["linear"]
            kind += "-integrating" * bool(about["integrators"])
        sizes = f"history{learner.history}-loss{learner.loss_horizon}"
        return f"{self.name}{sizes}-{kind}-batch{learner.batch_size}"

    def _key(self, learner: EnsembleLearner, index: int, bar: np.ndarray | None) -> Any:
        return learner, repr(self.run(learner, index)), None if bar is None else bar.tobytes()

    def _distinct(
        self, learner: EnsembleLearner, bars: Mapping[int, np.ndarray | None]
    ) -> dict[int, Run]:
        """The first of each set of equal runs, with all its hparams."""
        firsts = {self._key(learner, index, bars[index]): index for index in reversed(list(bars))}
        runs = {}
        for index in sorted(firsts.values()):
            run, bar = self.run(learner, index), {} if bars[index] is None else {"bar": bars[index]}
            runs[index] = Run(run.seed, {**run.hparams, **self.start(learner), **bar})
        return runs

    def _bar(self, learner: EnsembleLearner, rivals: Iterable[Fitted]) -> np.ndarray:
        def course(rival: Fitted) -> np.ndarray | None:
            if any(isinstance(one, GaussNewtonLearner) for one in (learner, rival.learner)):
                return None
            return race.course_of(
                rival.curves["step"], rival.curves["validation_mse"], self.plan.steps
            )

        def drift(rival: Fitted) -> float:
            if np.isnan(rival.free_run_mse):
                return 1.0
            return min(rival.free_run_mse, LOST) / max(rival.validation_mse, 1e-30)

        return race.bar(
            race.Rival(x.validation_mse, course(x), drift(x)) for x in rivals if x.model
        )

    def _train(self, learner: EnsembleLearner, runs: dict[int, Run]) -> Iterator[Fitted]:
        about, stage, steps = describe(learner), self.stage(learner), self.plan.steps_of(learner)
        title = f"History {learner.history}, loss horizon {learner.loss_horizon}"
        if any(trained == learner for trained, *_ in self._fitted):
            stage += f"-from{min(runs)}"  # Other runs of this candidate have the plain name.
        training = self.trainer.train(
            stage,
            f"{self.name.replace('-', ': ').capitalize()}{title}, {kind_in_words(about)}",
            learner,
            self.data,
            runs,
            steps=steps,
            log_every=log_every(steps),
        )
        for place, model in enumerate(training.models):
            curves = {name: values[:, place] for name, values in training.history.items()}
            # A run that is behind goes on while others in its program do, to no effect.
            if len(behind := np.flatnonzero(curves.get("behind", np.zeros(0)) == 1)):
                yield Fitted(learner, None, curves, dropped_at=int(curves["step"][behind[0]]))
            elif training.statuses[place] == "diverged":
                yield Fitted(learner, None, curves)
            else:
                scores = mean_scores(model, jax.random.key(0), self.validation)
                free = np.nan
                if self.plan.judges_free_runs:
                    free = free_run(model, self.held_out, context=self.plan.context).mse
                yield Fitted(learner, model, curves, *scores, free)
