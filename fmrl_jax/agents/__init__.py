"""Learners of controllers, their recipes, and the policies that they export."""

from typing import TYPE_CHECKING

from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.agents.dicl_sac import InContextBatches
    from fmrl_jax.agents.dqn import DqnLearner
    from fmrl_jax.agents.latent_policies import LatentMPC
    from fmrl_jax.agents.mbpo import ModelBatches
    from fmrl_jax.agents.mpc import MpcLearner
    from fmrl_jax.agents.offline import OfflineData, OfflineLearner
    from fmrl_jax.agents.offline_recipe import train_offline
    from fmrl_jax.agents.online_model import OnlineEnsemble
    from fmrl_jax.agents.pets import PetsLearner
    from fmrl_jax.agents.policies import Actor, FilteredActor, QPolicy
    from fmrl_jax.agents.sac import Batches, SacLearner
    from fmrl_jax.agents.training import Setup, prepare_agent, train_agent

__all__ = [
    "Actor",
    "Batches",
    "DqnLearner",
    "FilteredActor",
    "InContextBatches",
    "LatentMPC",
    "ModelBatches",
    "MpcLearner",
    "OfflineData",
    "OfflineLearner",
    "OnlineEnsemble",
    "PetsLearner",
    "QPolicy",
    "SacLearner",
    "Setup",
    "prepare_agent",
    "train_agent",
    "train_offline",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Actor": "policies",
        "Batches": "sac",
        "DqnLearner": "dqn",
        "FilteredActor": "policies",
        "InContextBatches": "dicl_sac",
        "LatentMPC": "latent_policies",
        "ModelBatches": "mbpo",
        "MpcLearner": "mpc",
        "OfflineData": "offline",
        "OfflineLearner": "offline",
        "OnlineEnsemble": "online_model",
        "PetsLearner": "pets",
        "QPolicy": "policies",
        "SacLearner": "sac",
        "Setup": "training",
        "prepare_agent": "training",
        "train_agent": "training",
        "train_offline": "offline_recipe",
    },
)
