"""Learned dynamics: the multi-step loss, and ensembles trained by it."""

from fmrl_jax.dynamics.ensemble import Ensemble, Uncertainty
from fmrl_jax.dynamics.learner import EnsembleLearner
from fmrl_jax.dynamics.loss import (
    effective_horizon,
    gaussian_nll,
    horizon_weights,
    implied_weights,
    multistep_loss,
    squared_error,
)
from fmrl_jax.dynamics.model_env import ModelEnv, model_spec
from fmrl_jax.dynamics.rollouts import rollout_forecast
from fmrl_jax.dynamics.sensitivities import sensitivity, task_sensitivity
from fmrl_jax.dynamics.simulation import Simulation
from fmrl_jax.dynamics.training_data import TrainingData

__all__ = [
    "Ensemble",
    "EnsembleLearner",
    "ModelEnv",
    "Simulation",
    "TrainingData",
    "Uncertainty",
    "effective_horizon",
    "gaussian_nll",
    "horizon_weights",
    "implied_weights",
    "model_spec",
    "multistep_loss",
    "rollout_forecast",
    "sensitivity",
    "squared_error",
    "task_sensitivity",
]
