"""DICL-SAC (Benechehab 2026, Algorithm 16): SAC with extra transitions from a language model."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.agents.policies import Actor
from fmrl_jax.agents.sac import Batches, joined
from fmrl_jax.backend.batching import when
from fmrl_jax.data.replay import Replay
from fmrl_jax.incontext import DICL
from fmrl_jax.interfaces import Env, Hparams, Info, State, Transition


@dataclass(frozen=True, kw_only=True)
class InContextBatches(Batches):
    """The ``batches`` that make a ``SacLearner`` DICL-SAC.

    A synthetic transition has a real state and reward, a new action of the policy, and the model's
    next state. That state never saw the new action, so the control, ``model=None``, uses the real
    next state in its place.
    """

    model: DICL | None
    alpha: float = 0.05
    """A batch grows by this share of synthetic transitions. Every sample weighs the same."""
    context: int = 200
    """After every so many steps, the model reads one episode's part of them."""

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
        since: Array,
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

    def sample(self, key: PRNGKeyArray, state: State, replay: Replay, size: int) -> Transition:
        extra, keys = math.ceil(self.alpha * size), jax.random.split(key)
        real, synthetic = replay.sample(keys[0], size + extra), state.sample(keys[1], extra)
        # Until the model has read its first context, real transitions fill its place.
        added = jax.tree.map(
            lambda made, seen: jnp.where(state.written > 0, made, seen[size:]), synthetic, real
        )
        return joined(jax.tree.map(lambda leaf: leaf[:size], real), added)


def _one_episode(key: PRNGKeyArray, steps: Transition) -> Transition:
    """The episode of a random step, repeated to fill as many rows."""
    ended, places = steps.terminated | steps.truncated, jnp.arange(len(steps.reward))
    episodes = jnp.cumsum(ended) - ended
    chosen = episodes == episodes[jax.random.randint(key, (), 0, len(places))]
    steps = steps.replace(truncated=steps.truncated.at[-1].set(~steps.terminated[-1]))
    return jax.tree.map(lambda leaf: leaf[chosen.argmax() + places % chosen.sum()], steps)


def _length(steps: Transition) -> Array:
    return (steps.terminated | steps.truncated).argmax() + 1
