"""Rewards learned from examples: their models, policy gradients, and the bilevel solver."""

from fmrl_jax.nets.distributions import Categorical, Gaussian
from fmrl_jax.rewards.bilevel import Bilevel
from fmrl_jax.rewards.closed_forms import heuristic_reward, optimal_reward
from fmrl_jax.rewards.models import EmbeddingReward, OneHot, QuadraticReward
from fmrl_jax.rewards.objectives import (
    exact_loss,
    group_advantages,
    grpo_loss,
    reinforce_loss,
    reparameterised_loss,
)
from fmrl_jax.rewards.policies import TableModel
from fmrl_jax.rewards.text import oracle_reward, text_reward

__all__ = [
    "Bilevel",
    "Categorical",
    "EmbeddingReward",
    "Gaussian",
    "OneHot",
    "QuadraticReward",
    "TableModel",
    "exact_loss",
    "group_advantages",
    "grpo_loss",
    "heuristic_reward",
    "optimal_reward",
    "oracle_reward",
    "reinforce_loss",
    "reparameterised_loss",
    "text_reward",
]
