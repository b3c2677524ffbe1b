"""Training the policies of a table by each method, with the reward that the method calls for."""

from dataclasses import replace
from typing import cast

import jax
import numpy as np
from jaxtyping import Array, Float

from fmrl_jax.rewards.closed_forms import heuristic_reward
from fmrl_jax.rewards.learner import RewardLearner, RowData
from fmrl_jax.rewards.models import QuadraticReward
from fmrl_jax.rewards.plan import Plan
from fmrl_jax.rewards.settings import Form, Method
from fmrl_jax.runs.runner import Training
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer

VALIDATIONS, VALIDATION_ROWS = 80, 8192
SHRINKAGE = {"numbers": 1e-4, "classes": 0.1}


class PolicyTraining:
    """Trains all runs of a plan. Each method trains once, however often it is asked for."""

    def __init__(self, plan: Plan, runs: list[Run], trainer: Trainer) -> None:
        self.plan, self.runs, self._trainer = plan, runs, trainer
        self._form, self._done = cast(Form, plan.settings.covariance), dict[Method, Training]()
        scaler, classes = plan.template.scaler, len(plan.template.classes)
        scales = np.ones(classes) if scaler is None else np.asarray(scaler.scale, float)
        self._scales = scales = scales[scales > 0]
        # The identity and an isotropic matrix are meant in the table's units. The other forms are
        # the same in any, and are best found in standard ones.
        units = np.ones(len(scales))
        if plan.settings.method == "identity":
            units = scales
        elif self._form == "isotropic":
            units = scales / np.sqrt(np.mean(scales**2))
        step = -(-len(plan.parts["validation"].inputs) // VALIDATION_ROWS)
        validation = jax.tree.map(lambda leaf: leaf[::step], plan.parts["validation"])
        self._data = RowData(plan.parts["training"], validation, classes, units)

    def train(self, method: Method) -> Training:
        """Its models are pairs of a policy and the reward that it was trained on."""
        if method in self._done:
            return self._done[method]
        settings, runs = self.plan.settings, {}
        for index, run in enumerate(self.runs):
            hparams = {**run.hparams, "decay_steps": float(settings.steps)}
            if method == "heuristic":
                hparams["reward_matrix"] = self._heuristic_matrix(index)
            runs[index] = replace(run, hparams=hparams)
        learner = RewardLearner(
            method="fixed" if method == "identity" or method == "heuristic" else method,
            form=self._form,
            estimator=settings.estimator,
            hidden=settings.hidden if settings.architecture == "network" else (),
            batch_size=cast(int, settings.batch_size),
        )
        title = "Maximum likelihood" if method == "nll" else f"The method {method}"
        every = -(-settings.steps // VALIDATIONS)
        self._done[method] = self._trainer.train(
            method, title, learner, self._data, runs, steps=settings.steps, log_every=every
        )
        return self._done[method]

    def in_table_units(self, reward: QuadraticReward) -> Float[np.ndarray, "size size"]:
        """The matrix of a reward that ``train`` returned."""
        factors = self._data.units / self._scales
        return np.asarray(reward.matrix) * np.outer(factors, factors)

    def _heuristic_matrix(self, index: int) -> Float[Array, "size size"]:
        rows, classes = self._data.train, self._data.classes
        values = np.eye(classes)[rows.targets] if classes else rows.targets
        if self.plan.settings.spread == "residuals":
            found = self.train("nll").models[index][0].of_rows(rows.inputs)
            values = values - (found.probabilities if classes else found.mean)
        entropy = self.runs[index].hparams["entropy"]
        shrinkage = SHRINKAGE["classes" if classes else "numbers"]
        return heuristic_reward(values * self._data.units, entropy, self._form, shrinkage).matrix
