"""Learners of controllers, and the policies that they export."""

from fmrl_jax.agents.dicl_sac import InContextBatches
from fmrl_jax.agents.dqn import DqnLearner
from fmrl_jax.agents.mbpo import ModelBatches
from fmrl_jax.agents.mpc import MpcLearner
from fmrl_jax.agents.offline import OfflineData, OfflineLearner
from fmrl_jax.agents.online_model import OnlineEnsemble
from fmrl_jax.agents.pets import PetsLearner
from fmrl_jax.agents.policies import Actor, FilteredActor, QPolicy
from fmrl_jax.agents.sac import SacLearner

__all__ = [
    "Actor",
    "DqnLearner",
    "FilteredActor",
    "InContextBatches",
    "ModelBatches",
    "MpcLearner",
    "OfflineData",
    "OfflineLearner",
    "OnlineEnsemble",
    "PetsLearner",
    "QPolicy",
    "SacLearner",
]
