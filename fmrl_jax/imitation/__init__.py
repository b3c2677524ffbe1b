"""Policies from demonstrations, the theory of harmonic learning, and changes to test them under."""

from fmrl_jax.envs.demonstrations import Demonstrations, load_demonstrations
from fmrl_jax.imitation.learners import OfflineImitationLearner, OnlineImitationLearner
from fmrl_jax.imitation.objectives import iq_loss
from fmrl_jax.imitation.policy import IqPolicy
from fmrl_jax.imitation.robustness import impact
from fmrl_jax.imitation.stable_basis import instability, stability_margin, uncertainty

__all__ = [
    "Demonstrations",
    "IqPolicy",
    "OfflineImitationLearner",
    "OnlineImitationLearner",
    "impact",
    "instability",
    "iq_loss",
    "load_demonstrations",
    "stability_margin",
    "uncertainty",
]
