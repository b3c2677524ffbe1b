"""What the learners that act in a task share: stepping it, the replay buffer and the returns."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.backend.batching import unbatched, when
from fmrl_jax.data.frame_replay import FrameReplay
from fmrl_jax.data.replay import Replay
from fmrl_jax.envs.auto_reset import without_auto_reset
from fmrl_jax.envs.rollouts import RandomPolicy
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.interfaces import Env, Hparams, Info, Policy, State


class Episode(struct.PyTreeNode):
    """One environment's episode so far."""

    task: State
    observation: Array
    memory: State
    reward: Float[Array, ""]


class OnlineState(struct.PyTreeNode):
    key: PRNGKeyArray
    episodes: Episode
    replay: Any
    """A ``Replay`` or, for images, a ``FrameReplay``."""
    finished: Float[Array, " 2"]
    """How many episodes have ended since the last log, and the sum of their returns."""
    agent: State


@dataclass(frozen=True, kw_only=True, eq=False)
class OnlineLearner:
    """A ``Learner`` whose step is one step of each environment."""

    env: Env
    num_envs: int = 1
    buffer_size: int = 100_000
    random_steps: int = 1000
    """This many transitions, over all environments, come from random actions."""

    @property
    def spec(self) -> EnvSpec:
        return spec_of(self.env)

    @property
    def random_rows(self) -> int:
        return max(-(-self.random_steps // self.num_envs), 1)

    def init(self, key: PRNGKeyArray, hparams: Hparams, data: Any) -> OnlineState:
        key, agent_key, start_key = jax.random.split(key, 3)
        env = without_auto_reset(self.env)

        def first_step(key: PRNGKeyArray) -> Any:
            task, observation = env.reset(key)
            return env.step(key, task, RandomPolicy(self.spec).act(key, None, observation)[1])[1]

        row = jax.eval_shape(jax.vmap(first_step), jax.random.split(key, self.num_envs))
        rows, spec = -(-self.buffer_size // self.num_envs), self.spec
        replay: Any = (
            FrameReplay.create(row, rows, spec.stack)
            if spec.image_shape
            else Replay.create(row, rows)
        )
        agent = self._new_agent(agent_key, hparams, data, replay)
        episodes = self._start(start_key, self._behaviour(agent, hparams))
        return OnlineState(key, episodes, replay, jnp.zeros(2), agent)

    def step(self, state: OnlineState, hparams: Hparams, data: Any) -> tuple[OnlineState, Info]:
        key, act_key, start_key, learn_key = jax.random.split(state.key, 4)
        policy, env = self._behaviour(state.agent, hparams), without_auto_reset(self.env)
        random = unbatched(state.replay.written) < self.random_rows

        def advance(key: PRNGKeyArray, episode: Episode) -> tuple[Episode, Any]:
            action_key, step_key = jax.random.split(key)
            memory, action = jax.lax.cond(
                random,
                lambda *seen: (episode.memory, RandomPolicy(self.spec).act(*seen)[1]),
                policy.act,
                *(action_key, episode.memory, episode.observation),
            )
            task, row = env.step(step_key, episode.task, action)
            return Episode(task, row.next_observation, memory, episode.reward + row.reward), row

        episodes, row = jax.vmap(advance)(jax.random.split(act_key, self.num_envs), state.episodes)
        ended = row.terminated | row.truncated
        finished = state.finished + jnp.stack([ended.sum(), jnp.sum(ended * episodes.reward)])

        def restart(episodes: Episode) -> Episode:
            return jax.vmap(select)(ended, self._start(start_key, policy), episodes)

        episodes = when(ended.any(), restart, episodes)
        replay = state.replay.add(row)
        since = unbatched(replay.written) - self.random_rows
        agent, info = self._learn(learn_key, state.agent, hparams, data, replay, since)
        return OnlineState(key, episodes, replay, finished, agent), info | {
            "reward": row.reward.mean()
        }

    def validate(self, state: OnlineState, hparams: Hparams, data: Any) -> tuple[OnlineState, Info]:
        """The episodes that ended since the last call, and their mean return: NaN if none did."""
        count, total = state.finished
        return state.replace(finished=jnp.zeros(2)), {"episodes": count, "return": total / count}

    def resume(self, state: OnlineState, hparams: Hparams, data: Any) -> OnlineState:
        """A task that lives on the host did not survive, so its episodes start anew."""
        if not getattr(self.env, "on_host", False):
            return state
        key, start_key = jax.random.split(state.key)
        episodes = self._start(start_key, self._behaviour(state.agent, hparams))
        return state.replace(key=key, episodes=episodes, replay=state.replay.cut())

    def export(self, state: OnlineState) -> Policy:
        raise NotImplementedError

    def _start(self, key: PRNGKeyArray, policy: Policy) -> Episode:
        def one(keys: PRNGKeyArray) -> Episode:
            task, observation = without_auto_reset(self.env).reset(keys[0])
            return Episode(task, observation, policy.reset(keys[1]), jnp.zeros(()))

        return jax.vmap(one)(jax.random.split(key, (self.num_envs, 2)))

    def _new_agent(self, key: PRNGKeyArray, hparams: Hparams, data: Any, replay: Replay) -> State:
        raise NotImplementedError

    def _behaviour(self, agent: State, hparams: Hparams) -> Policy:
        """The policy that explores."""
        raise NotImplementedError

    def _learn(
        self,
        key: PRNGKeyArray,
        agent: State,
        hparams: Hparams,
        data: Any,
        replay: Replay,
        since: Array,
    ) -> tuple[State, Info]:
        """``since`` counts the steps since the last random one, and is negative before it."""
        raise NotImplementedError


def due(since: Array, every: int) -> Array:
    """Whether work that starts with the last random step, and then recurs, falls on this step."""
    return (since >= 0) & (since % every == 0)


def select(flag: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), chosen, otherwise)
