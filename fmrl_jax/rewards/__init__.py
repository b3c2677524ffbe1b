"""Rewards learned from examples: their models, policy gradients, and the bilevel solver."""

from typing import TYPE_CHECKING

from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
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
    from fmrl_jax.rewards.recipe import fit_table_model
    from fmrl_jax.rewards.settings import RewardSettings
    from fmrl_jax.rewards.text import oracle_reward, text_reward

__all__ = [
    "Bilevel",
    "Categorical",
    "EmbeddingReward",
    "Gaussian",
    "OneHot",
    "QuadraticReward",
    "RewardSettings",
    "TableModel",
    "exact_loss",
    "fit_table_model",
    "group_advantages",
    "grpo_loss",
    "heuristic_reward",
    "optimal_reward",
    "oracle_reward",
    "reinforce_loss",
    "reparameterised_loss",
    "text_reward",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Bilevel": "bilevel",
        "Categorical": "objectives",
        "EmbeddingReward": "models",
        "Gaussian": "objectives",
        "OneHot": "models",
        "QuadraticReward": "models",
        "RewardSettings": "settings",
        "TableModel": "policies",
        "exact_loss": "objectives",
        "fit_table_model": "recipe",
        "group_advantages": "objectives",
        "grpo_loss": "objectives",
        "heuristic_reward": "closed_forms",
        "optimal_reward": "closed_forms",
        "oracle_reward": "text",
        "reinforce_loss": "objectives",
        "reparameterised_loss": "objectives",
        "text_reward": "text",
    },
)
