"""TD-MPC2 (Hansen, Su and Wang 2024): a latent model, learned by a multi-step loss, to plan in."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from fmrl_jax.agents.latent_model import GROUP, LatentModel
from fmrl_jax.agents.latent_policies import LatentMPC, LatentPrior
from fmrl_jax.agents.latent_update import DEFAULTS, LatentAgent
from fmrl_jax.agents.moments import Moments
from fmrl_jax.agents.online import OnlineLearner, OnlineState, action_bounds
from fmrl_jax.agents.recipe import OnlineRecipe, step_size
from fmrl_jax.agents.schedules import Count, updates_due
from fmrl_jax.agents.settings import TdmpcSettings
from fmrl_jax.agents.starts import required_policy
from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.data.replay import Replay
from fmrl_jax.envs.noise import is_noisy
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env, Hparams, Info, Policy

SIZES: Mapping[str, Mapping[str, Any]] = {
    "small": {"hidden": (128, 128), "latent": 64, "critics": 2, "batch_size": 128}
    | {"candidates": 128, "rounds": 3, "learning_rate": 1e-3},
    "paper": {"hidden": (512, 512), "latent": 512, "critics": 5, "batch_size": 256}
    | {"candidates": 512, "rounds": 6, "learning_rate": 3e-4},
}
BINS = {"small": 48, "paper": 101}
NOISY_HISTORY = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class TdmpcLearner(OnlineLearner):
    """The ``Learner`` of a ``LatentMPC``.

    Its hparams, all optional, are ``learning_rate``, ``discount``, ``target_rate``, ``td_lambda``,
    ``penalty`` and ``beta``, which sets the ``horizon_weights`` of its loss. After the random
    steps it first makes the updates that those would have had.
    """

    hidden: tuple[int, ...] = (128, 128)
    """The sizes of the hidden layers of all but the encoder, which has one of up to 256."""
    latent: int = 64
    """The size of the latent state, a multiple of 8."""
    bins: int = 48
    """The classes of a reward and of a value."""
    critics: int = 2
    """Each target takes the lower of two of them."""
    members: int = 1
    """Networks of the dynamics. Each learns from its own share of a batch."""
    history: int = 1
    """Observations that the latent state is made from, with the actions between them."""
    horizon: int = 3
    """Steps in a plan, and in the loss."""
    candidates: int = 128
    """Plans in each round of MPPI."""
    rounds: int = 3
    """Rounds for each action."""
    batch_size: int = 128
    """Windows in each update."""
    updates: float = 1.0
    """Updates for each transition."""
    update_every: int = 1
    """The updates of this many steps are made together."""
    exports_prior: bool = False
    """Whether ``export`` gives the prior alone, in place of the planner."""

    hparam_names = tuple(DEFAULTS)
    _plans = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.latent % GROUP:
            raise InputError(f"`latent` is {self.latent:,}. Give a multiple of {GROUP}.")
        if self.members > self.batch_size:
            raise InputError("`members` share each batch. Give no more of them than `batch_size`.")
        unaware = isinstance(self.start, LatentPrior) and not self.start.model.terminates
        if unaware and traits_of(self.env).ends_early:
            raise InputError(
                "Episodes of this task can end early, which the model of `init` cannot predict. "
                "Start from a run on such a task, or leave it out."
            )

    def export(self, state: OnlineState) -> Policy:
        policy = self._planner(state.agent)
        return policy.prior if self.exports_prior else policy

    def _planner(self, agent: LatentAgent) -> LatentMPC:
        sizes = self.horizon, self.candidates, self.rounds
        return LatentMPC(agent.model, agent.discount, agent.penalty, *sizes)

    def _new_agent(
        self, key: PRNGKeyArray, hparams: Hparams, data: PyTree, replay: Replay
    ) -> LatentAgent:
        if isinstance(self.start, LatentPrior):
            low, high = action_bounds(self.spec)
            model = self.start.model.replace(low=low, high=high)
            return LatentAgent.of(model, hparams).replace(observations=Moments.fixed(model.scaling))
        names = "hidden", "latent", "bins", "members", "critics", "history"
        sizes = {name: getattr(self, name) for name in names}
        terminates = traits_of(self.env).ends_early
        return LatentAgent.of(
            LatentModel.create(key, self.spec, terminates=terminates, **sizes), hparams
        )

    def _behaviour(self, agent: LatentAgent, hparams: Hparams) -> Policy:
        return self._planner(agent).replace(explore=True)

    def _learn(
        self,
        key: PRNGKeyArray,
        agent: LatentAgent,
        hparams: Hparams,
        data: PyTree,
        replay: Replay,
        since: Count,
    ) -> tuple[LatentAgent, Info]:
        def update(index: Array, agent: LatentAgent) -> LatentAgent:
            batch_key, noise_key = jax.random.split(jax.random.fold_in(key, index))
            sizes = self.batch_size, agent.model.history, self.horizon
            windows = replay.sample_windows(batch_key, *sizes)
            return agent.update(noise_key, *windows, hparams)

        agent = agent.observe(replay.latest(1).observation[:, 0])
        agent = jax.lax.fori_loop(0, self._updates_due(since), update, agent)
        return agent, agent.info

    def _updates_due(self, since: Count) -> Count:
        rate = self.updates * self.num_envs
        skipped = round(rate * (self.random_rows - 1))
        return updates_due(since, self.update_every, rate) + (since == 0) * skipped

    def _work(self, since: int) -> Hashable:
        return self._updates_due(since)


@dataclass(frozen=True, kw_only=True)
class Tdmpc(TdmpcSettings, OnlineRecipe):
    """The recipe of ``tdmpc``."""

    rate_names = tuple(DEFAULTS)
    default_episodes = 50

    def idle_settings(self, spec: EnvSpec) -> Mapping[str, Sequence[str]]:
        if self.init is not None:
            return {"the networks of `init`": ("hidden", "latent", "critics", "members", "history")}
        return {"one member": ("penalty",) * (self.members == 1)}

    def defaults(self, env: Env) -> dict[str, Any]:
        size = "small" if self.size == "auto" else self.size
        discount = float(np.clip(1 - 5 / spec_of(env).max_steps, 0.95, 0.995))
        history = NOISY_HISTORY if is_noisy(env) else 1
        own = {"size": size, "discount": discount, "history": history}
        return super().defaults(env) | {"updates": 1.0, "update_every": 1, **SIZES[size], **own}

    def device_sizes(self, env: Env, usual: Mapping[str, Any]) -> dict[str, Any]:
        return {"size": "small" if on_cpu() else "paper"}

    def with_defaults(self, env: Env) -> Self:
        if self.size == "auto":  # It decides the other defaults.
            return replace(self, **self.device_sizes(env, {})).with_defaults(env)
        return super().with_defaults(env)

    def learner(self, env: Env) -> TdmpcLearner:
        sizes = self.online_sizes(env) | self.pick(
            "hidden", "latent", "critics", "members", "history"
        )
        sizes |= self.pick(
            "horizon", "candidates", "rounds", "batch_size", "updates", "update_every"
        )
        sizes["start"] = required_policy(self.init, LatentPrior, spec_of(env), self.name)
        return TdmpcLearner(
            env=env, bins=BINS[self.size], exports_prior=self.policy == "prior", **sizes
        )

    def working_floats(self, spec: EnvSpec, episodes: int) -> int:
        width = sum(self.hidden) + (self.latent or 0) + (self.history or 1) * step_size(spec)
        update = 4 * (self.batch_size or 0) * self.horizon * (2 + (self.critics or 0))
        plans = max(episodes, self.lanes) * (self.candidates or 0) * self.members
        return (update + 2 * plans) * (width + self.horizon * len(spec.action_names))
