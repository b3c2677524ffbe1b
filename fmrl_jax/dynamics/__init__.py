"""Learned dynamics: networks, the multi-step loss, ensembles, calibration and scores."""

from typing import TYPE_CHECKING

from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.dynamics.drift import adapt_intervals
    from fmrl_jax.dynamics.ensemble import Ensemble, Uncertainty
    from fmrl_jax.dynamics.free_runs import FreeRun, free_run
    from fmrl_jax.dynamics.gauss_newton import GaussNewtonLearner
    from fmrl_jax.dynamics.learner import EnsembleLearner
    from fmrl_jax.dynamics.linearisation import Linearisation, linearise
    from fmrl_jax.dynamics.loss import (
        effective_horizon,
        gaussian_nll,
        horizon_weights,
        implied_weights,
        multistep_loss,
        squared_error,
    )
    from fmrl_jax.dynamics.model_env import ModelEnv, model_spec
    from fmrl_jax.dynamics.networks.context import ContextNetwork
    from fmrl_jax.dynamics.networks.flax_module import FlaxNetwork
    from fmrl_jax.dynamics.networks.gru import GRU
    from fmrl_jax.dynamics.networks.mlp import MLP
    from fmrl_jax.dynamics.networks.protocols import Prediction, PredictiveNetwork, UsesCoordinates
    from fmrl_jax.dynamics.networks.state_space import StateSpace
    from fmrl_jax.dynamics.recipe import fit_dynamics, pretrain
    from fmrl_jax.dynamics.rollouts import rollout_forecast
    from fmrl_jax.dynamics.scoring import Scores, calibrate, score
    from fmrl_jax.dynamics.sensitivities import sensitivity, task_sensitivity
    from fmrl_jax.dynamics.settings import FitSettings
    from fmrl_jax.dynamics.simulation import Simulation
    from fmrl_jax.dynamics.training_data import TrainingData

__all__ = [
    "GRU",
    "MLP",
    "ContextNetwork",
    "Ensemble",
    "EnsembleLearner",
    "FitSettings",
    "FlaxNetwork",
    "FreeRun",
    "GaussNewtonLearner",
    "Linearisation",
    "ModelEnv",
    "Prediction",
    "PredictiveNetwork",
    "Scores",
    "Simulation",
    "StateSpace",
    "TrainingData",
    "Uncertainty",
    "UsesCoordinates",
    "adapt_intervals",
    "calibrate",
    "effective_horizon",
    "fit_dynamics",
    "free_run",
    "gaussian_nll",
    "horizon_weights",
    "implied_weights",
    "linearise",
    "model_spec",
    "multistep_loss",
    "pretrain",
    "rollout_forecast",
    "score",
    "sensitivity",
    "squared_error",
    "task_sensitivity",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Ensemble": "ensemble",
        "Uncertainty": "ensemble",
        "EnsembleLearner": "learner",
        "effective_horizon": "loss",
        "gaussian_nll": "loss",
        "horizon_weights": "loss",
        "implied_weights": "loss",
        "multistep_loss": "loss",
        "squared_error": "loss",
        "Linearisation": "linearisation",
        "linearise": "linearisation",
        "ModelEnv": "model_env",
        "model_spec": "model_env",
        "rollout_forecast": "rollouts",
        "sensitivity": "sensitivities",
        "task_sensitivity": "sensitivities",
        "Simulation": "simulation",
        "TrainingData": "training_data",
        "fit_dynamics": "recipe",
        "pretrain": "recipe",
        "ContextNetwork": "networks.context",
        "FitSettings": "settings",
        "adapt_intervals": "drift",
        "calibrate": "scoring",
        "score": "scoring",
        "Scores": "scoring",
        "MLP": "networks.mlp",
        "GRU": "networks.gru",
        "StateSpace": "networks.state_space",
        "GaussNewtonLearner": "gauss_newton",
        "FreeRun": "free_runs",
        "free_run": "free_runs",
        "FlaxNetwork": "networks.flax_module",
        "Prediction": "networks.protocols",
        "PredictiveNetwork": "networks.protocols",
        "UsesCoordinates": "networks.protocols",
    },
)
