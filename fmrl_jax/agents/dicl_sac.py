"""DICL-SAC (Benechehab 2026, Algorithm 16): SAC with extra transitions from a language model."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.agents.named_models import idle_language_settings, named_model, prefix_of
from fmrl_jax.agents.online import joined
from fmrl_jax.agents.policies import Actor
from fmrl_jax.agents.recipe import agent_floats
from fmrl_jax.agents.sac import Batches, Sac
from fmrl_jax.agents.schedules import Count
from fmrl_jax.agents.settings import DiclSacSettings
from fmrl_jax.backend.batching import when
from fmrl_jax.data.replay import Replay
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.errors import InputError
from fmrl_jax.incontext import DICL
from fmrl_jax.incontext.named import LANGUAGE
from fmrl_jax.interfaces import Env, Hparams, Info, State, Transition

LONGEST_CONTEXT = 500


@dataclass(frozen=True, kw_only=True)
class InContextBatches(Batches):
    """The ``batches`` that make a ``SacLearner`` DICL-SAC.

    A synthetic transition has a real state and reward, a new action of the policy, and the model's
    next state. That state never saw the new action, so the control, ``model=None``, uses the real
    next state in its place.
    """

    model: DICL | None
    """What predicts the next states, or None for the control."""
    alpha: float = 0.05
    """A batch grows by this share of synthetic transitions. Every sample weighs the same."""
    context: int = 200
    """After every so many steps, the model reads those of them that lie in one episode."""

    def init(self, key: PRNGKeyArray, hparams: Hparams, env: Env, replay: Replay) -> Replay:
        rows, lanes = replay.shape
        return replay.blank(-(-rows // self.context), lanes * self.context)

    def advance(
        self,
        key: PRNGKeyArray,
        state: Replay,
        hparams: Hparams,
        env: Env,
        replay: Replay,
        actor: Actor,
        since: Count,
    ) -> tuple[Replay, Info]:
        def one(keys: PRNGKeyArray, recent: Transition) -> Transition:
            steps = _one_episode(keys[0], recent)
            action_keys = jax.random.split(keys[1], self.context)
            _, actions = jax.vmap(actor.act)(action_keys, None, steps.observation)
            if self.model is not None:
                found = self.model.next_observations(keys[2], steps.observation, steps.action[:-1])
                steps = steps.replace(next_observation=found)
            # Repeated rows take the predictions made for their first appearance.
            rows = jnp.arange(self.context) % _length(steps)
            return jax.tree.map(lambda leaf: leaf[rows], steps).replace(action=actions)

        def generate(synthetic: Replay) -> Replay:
            keys = jax.random.split(key, (replay.shape[1], 3))
            made = jax.vmap(one)(keys, replay.latest(self.context))
            return synthetic.add(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), made))

        return when(replay.written % self.context == 0, generate, state), {}

    def work(self, since: int, num_envs: int) -> tuple[Hashable, ...]:
        return ()  # Prompts count from the first step, by the buffer.

    def sample(self, key: PRNGKeyArray, state: State, replay: Replay, size: int) -> Transition:
        extra, keys = math.ceil(self.alpha * size), jax.random.split(key)
        real, synthetic = replay.sample(keys[0], size + extra), state.sample(keys[1], extra)
        # Until the model has read its first context, real transitions fill its place.
        added = jax.tree.map(
            lambda made, seen: jnp.where(state.written > 0, made, seen[size:]), synthetic, real
        )
        return joined(jax.tree.map(lambda leaf: leaf[:size], real), added)


@dataclass(frozen=True, kw_only=True)
class DiclSac(DiclSacSettings, Sac):
    """The recipe of ``dicl-sac``."""

    default_episodes = 50
    scales_envs = False

    def idle_settings(self, spec: EnvSpec) -> Mapping[str, Sequence[str]]:
        return idle_language_settings(self.model)

    def defaults(self, env: Env) -> dict[str, Any]:
        usual, episode = super().defaults(env), spec_of(env).max_steps
        if (whole := episode * self.lanes) < self.decisions(env):
            # Updates count from the last random step, and must fall between episodes.
            usual["random_steps"] = max(usual["random_steps"] // whole, 1) * whole
        prompts = math.ceil(episode / LONGEST_CONTEXT)
        return usual | {"update_every": episode, "context": math.ceil(episode / prompts)}

    def batches(self, env: Env) -> InContextBatches:
        context = self.context or 0
        most = min(self.decisions(env), self.buffer_size or 0) // self.lanes
        if not 2 <= context <= most:
            raise InputError(
                f"`context` is {context:,}, and each environment keeps {most:,} steps. Give a "
                "context from 2 to that, or raise `steps`."
            )
        model: object = self.model
        if (kind := prefix_of(model)) in LANGUAGE:
            model = named_model(self.model, self, env, context, 1)
        if not (kind == "real" or isinstance(model, DICL)):
            raise InputError(
                f"`model` is {self.model}. Choose vicl:ID, dicl-s:ID, dicl-sa:ID or real."
            )
        language = model if isinstance(model, DICL) else None
        return InContextBatches(model=language, alpha=self.alpha, context=context)

    def working_floats(self, spec: EnvSpec, episodes: int) -> int:
        return math.ceil((1 + self.alpha) * agent_floats(self, spec))


def _one_episode(key: PRNGKeyArray, steps: Transition) -> Transition:
    """The episode of a random step, repeated to fill as many rows."""
    ended, places = steps.terminated | steps.truncated, jnp.arange(len(steps.reward))
    episodes = jnp.cumsum(ended) - ended
    chosen = episodes == episodes[jax.random.randint(key, (), 0, len(places))]
    steps = steps.replace(truncated=steps.truncated.at[-1].set(~steps.terminated[-1]))
    return jax.tree.map(lambda leaf: leaf[chosen.argmax() + places % chosen.sum()], steps)


def _length(steps: Transition) -> Array:
    return (steps.terminated | steps.truncated).argmax() + 1
