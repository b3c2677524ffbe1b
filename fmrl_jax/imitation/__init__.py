"""Policies from demonstrations, the theory of harmonic learning, and changes to test them under."""

from typing import TYPE_CHECKING

from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.imitation.learners import OfflineImitationLearner, OnlineImitationLearner
    from fmrl_jax.imitation.objectives import iq_loss
    from fmrl_jax.imitation.policy import IqPolicy
    from fmrl_jax.imitation.recipe import (
        Demonstrations,
        imitate,
        load_demonstrations,
        prepare_imitator,
    )
    from fmrl_jax.imitation.robustness import impact, measure_robustness
    from fmrl_jax.imitation.stable_basis import instability, stability_margin, uncertainty

__all__ = [
    "Demonstrations",
    "IqPolicy",
    "OfflineImitationLearner",
    "OnlineImitationLearner",
    "imitate",
    "impact",
    "instability",
    "iq_loss",
    "load_demonstrations",
    "measure_robustness",
    "prepare_imitator",
    "stability_margin",
    "uncertainty",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Demonstrations": "recipe",
        "IqPolicy": "policy",
        "OfflineImitationLearner": "learners",
        "OnlineImitationLearner": "learners",
        "imitate": "recipe",
        "impact": "robustness",
        "instability": "stable_basis",
        "iq_loss": "objectives",
        "load_demonstrations": "recipe",
        "measure_robustness": "robustness",
        "prepare_imitator": "recipe",
        "stability_margin": "stable_basis",
        "uncertainty": "stable_basis",
    },
)
