"""The defaults and refusals that the agents with a learned ensemble share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxtyping import PyTree

from fmrl_jax.agents.online_model import DEFAULTS, OnlineEnsemble
from fmrl_jax.agents.recipe import OnlineRecipe, default_random_steps, is_small, step_size
from fmrl_jax.agents.settings import ModelSettings, RefitSettings
from fmrl_jax.agents.starts import model_in
from fmrl_jax.dynamics import EnsembleLearner
from fmrl_jax.dynamics.candidates import LONGEST_GATED
from fmrl_jax.dynamics.networks.lookup import check_network, make_network, name_of
from fmrl_jax.dynamics.plan import loss_hparams
from fmrl_jax.dynamics.transfer import Transfer
from fmrl_jax.envs.noise import is_noisy
from fmrl_jax.envs.spec import EnvSpec, schema_of, spec_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env

NOISY_HISTORY = 8
"""Under noise, the observations that a state is estimated from, and the steps of the loss."""
BATCH_TRANSITIONS = 256
_MLP_ONLY = ("model_hidden", "activation", "history", "loss", "rollout")


@dataclass(frozen=True, kw_only=True)
class EnsembleRecipe(RefitSettings, OnlineRecipe):
    """The recipe of an agent that keeps fitting an ensemble to its experience."""

    has_model = True

    @property
    def rate_names(self) -> tuple[str, ...]:
        beta = () if self.weights else ("beta",)
        return (*super().rate_names, "model_learning_rate", "weight_decay", *beta)

    def hparams(self, spec: EnvSpec) -> dict[str, PyTree]:
        rates = {name: float(getattr(self, name)) for name in self.rate_names if name != "beta"}
        return rates | loss_hparams(self, ())

    def idle_settings(self, spec: EnvSpec) -> Mapping[str, Sequence[str]]:
        if model_in(self.init) is not None:
            return {"the model of `init`": (*_MLP_ONLY, "members")}
        return idle_model_settings(self)

    def defaults(self, env: Env) -> dict[str, Any]:
        usual, spec, inherited = super().defaults(env), spec_of(env), model_in(self.init)
        network = make_network(self.network) if inherited is None else inherited.architecture
        history = NOISY_HISTORY if is_noisy(env) else 1
        # A state that is estimated from a history learns its use only in a rollout.
        filters = history > 1 or (network is not None and network.history > 1)
        steps = len(self.weights) or self.loss_horizon
        steps = steps or (NOISY_HISTORY if filters else 1)
        usual |= {
            "random_steps": default_random_steps(self.decisions(env), spec.max_steps),
            "refit_every": max(spec.max_steps // 4, 1),
            "loss_horizon": steps,
            "model_steps": OnlineEnsemble.steps,
            "model_batch_size": max(BATCH_TRANSITIONS // steps, 32),
            "model_learning_rate": DEFAULTS["model_learning_rate"],
        }
        if inherited is not None:  # It needs few steps for its scales, and only small changes.
            usual["random_steps"] = max(usual["random_steps"] // 4, 1)
            usual["model_learning_rate"] /= 10
        if network is not None:
            return usual
        activation = "gated" if is_small(spec) and steps <= LONGEST_GATED else "silu"
        sizes = {"model_hidden": default_model_hidden(spec), "history": history}
        return usual | sizes | {"activation": activation}

    def ensemble(self, env: Env) -> OnlineEnsemble:
        """The ensemble that these settings ask for, once they have their defaults."""
        given = vars(self)
        if given["loss_horizon"] > (most := spec_of(env).max_steps):
            raise InputError(
                f"An episode has at most {most:,} steps. Lower `loss_horizon` to fit in one."
            )
        sizes = self.pick("members", "loss_horizon") | {"batch_size": given["model_batch_size"]}
        schedule = {"refit_every": given["refit_every"], "steps": given["model_steps"]}
        if (inherited := model_in(self.init)) is not None:
            transfer = Transfer.of(inherited, schema_of(env), label="the task")
            sizes["members"], schedule["inherited"] = inherited.members, transfer.weights
            learner = EnsembleLearner(network=transfer.network, **sizes)
        elif (network := make_network(self.network)) is None:
            sizes |= self.pick("activation", "history", "loss", "rollout")
            learner = EnsembleLearner(hidden=self.model_hidden, **sizes)
        else:
            check_network(network, schema_of(env))
            learner = EnsembleLearner(network=network, **sizes)
        return OnlineEnsemble(learner=learner, **schedule)

    def working_floats(self, spec: EnvSpec, episodes: int) -> int:
        rollout = 4 * (self.loss_horizon or 1) * model_width(self, spec)
        window = rollout + (self.history or 1) * step_size(spec)
        fit = (self.model_batch_size or 0) * window + (self.model_steps or 0)
        return super().working_floats(spec, episodes) + self.members * fit


def default_model_hidden(spec: EnvSpec) -> tuple[int, ...]:
    return (64, 64) if is_small(spec) else (200, 200)


def idle_model_settings(settings: ModelSettings) -> dict[str, Sequence[str]]:
    """Any network but the mlp brings its own sizes and history."""
    network = make_network(settings.network)
    return {} if network is None else {f"the network {name_of(network)}": _MLP_ONLY}


def model_width(settings: ModelSettings, spec: EnvSpec) -> int:
    """The activations in one step of one member. Another network counts as the default mlp."""
    return sum(settings.model_hidden or default_model_hidden(spec)) + step_size(spec)
