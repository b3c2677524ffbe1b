"""An ensemble that keeps up with a replay buffer, inside the compiled program."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.agents.schedules import Count, due
from fmrl_jax.backend.batching import when
from fmrl_jax.data.replay import Replay
from fmrl_jax.dynamics import Ensemble, EnsembleLearner, Simulation, TrainingData
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.envs.spec import schema_of
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.interfaces import Dynamics, Env, Hparams, Params
from fmrl_jax.pytrees import Node

DEFAULTS = {"model_learning_rate": 5e-3}
_LEARNERS_OWN = ("weight_decay", "beta", "weights")


class ModelState(Node):
    """The state of an ``OnlineEnsemble``."""

    model: Ensemble
    loss: Array
    """The loss at the end of the latest fit."""


@dataclass(frozen=True, kw_only=True)
class OnlineEnsemble:
    """Every so often, a short ``fit`` on all the experience, from the weights of the last one.

    Its hparams, all optional, are ``model_learning_rate``, ``weight_decay``, and ``beta`` or
    ``weights``. It learns the reward only if the task has no ``reward_fn``.
    """

    learner: EnsembleLearner = field(default_factory=lambda: EnsembleLearner(batch_size=256))
    """What makes each fit. It holds the network and the sizes."""
    refit_every: int = 50
    """Steps of the task between two fits."""
    steps: int = 300
    """Gradient steps in each fit."""

    inherited: Params = field(default=None, compare=False)
    """Those of the first weights that are not drawn, with the members first."""

    hparam_names = (*DEFAULTS, *_LEARNERS_OWN)

    def init(self, key: PRNGKeyArray, hparams: Hparams, env: Env, replay: Replay) -> ModelState:
        state = self.learner.init(key, self._hparams(hparams), _training_data(env, replay))
        model = self.learner.export(state)
        # To an empty buffer all columns are constant. A policy from an earlier run acts on the
        # model's estimate before the first fit, and would see nothing.
        blank = model.coordinates
        observations, actions = (
            x and x.replace(scale=jnp.where(x.scale > 0, x.scale, 1))
            for x in (blank.observations, blank.actions)
        )
        model = model.replace(coordinates=blank.replace(observations=observations, actions=actions))
        if self.inherited is not None:
            model = model.replace(params=model.params | self.inherited)
        return ModelState(jax.tree.map(jnp.asarray, model), jnp.zeros(()))

    def advance(
        self,
        key: PRNGKeyArray,
        state: ModelState,
        hparams: Hparams,
        env: Env,
        replay: Replay,
        since: Count,
    ) -> ModelState:
        def refit(state: ModelState) -> ModelState:
            settings, data = self._hparams(hparams), _training_data(env, replay)
            start = self.learner.init(key, settings, data)
            start = start.replace(members=start.members.replace(params=state.model.params))
            end, info = jax.lax.scan(
                lambda training, _: self.learner.step(training, settings, data),
                start,
                length=self.steps,
            )
            return ModelState(self.learner.export(end), info["loss"][-10:].mean())

        return when(due(since, self.refit_every), refit, state)

    def _hparams(self, hparams: Hparams) -> Hparams:
        shared = {k: v for k, v in hparams.items() if k in _LEARNERS_OWN}
        rate = {**DEFAULTS, **hparams}["model_learning_rate"]
        return shared | {"learning_rate": rate, "decay_steps": float(self.steps)}


def simulation_of(env: Env, model: Dynamics) -> Simulation:
    """The model with the task's own reward and terminations, where it offers them."""
    traits = traits_of(env)
    return Simulation(model, traits.reward_fn, traits.done_fn)


def _training_data(env: Env, replay: Replay) -> TrainingData:
    schema, steps = schema_of(env), replay.steps()
    if traits_of(env).reward_fn is not None:
        schema = replace(schema, rewards=None)
    # A better policy reaches new states, so the scales are fitted again too.
    coordinates = Coordinates.of_steps(schema, steps)
    return TrainingData(coordinates, coordinates.standardise(steps), None)
