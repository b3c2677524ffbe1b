"""What the learners that act in a task share: stepping it, the replay buffer and the returns."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from fmrl_jax.agents.schedules import Count
from fmrl_jax.backend.batching import select, unbatched, when
from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.capabilities import still_describes
from fmrl_jax.data.frame_replay import FrameReplay
from fmrl_jax.data.replay import Replay
from fmrl_jax.envs.rollouts import RandomPolicy
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.envs.time_limit import episodic
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.interfaces import Env, Hparams, Info, Policy, State, Transition
from fmrl_jax.pytrees import Node
from fmrl_jax.runs.protocols import Phase
from fmrl_jax.settings import freeze


class Episode(Node):
    """One environment's episode so far."""

    task: State
    observation: Array
    memory: State
    reward: Float[Array, ""]


class OnlineState(Node):
    """The state of an ``OnlineLearner``. ``agent`` is the part that its subclass defines."""

    key: PRNGKeyArray
    episodes: Episode
    replay: PyTree
    """A ``Replay`` or, for images, a ``FrameReplay``."""
    finished: Float[Array, " 2"]
    """How many episodes have ended since the last log, and the sum of their returns."""
    agent: State


@dataclass(frozen=True, kw_only=True, eq=False)
class OnlineLearner:
    """A ``Learner`` whose step is one step of each environment.

    A subclass defines ``_new_agent``, ``_behaviour``, ``_learn`` and ``export``, and lists the
    hparams that it reads in ``hparam_names``. If its steps differ in their work, it says how in
    ``_work``, which spares an accelerator the branches.
    """

    env: Env
    """The task. It needs a ``spec``, whose ``max_steps`` ends each episode."""
    num_envs: int = 1
    """Copies of the task that are stepped side by side."""
    buffer_size: int = 100_000
    """Transitions in the replay buffer."""
    random_steps: int = 1000
    """This many transitions, over all environments, come from random actions."""

    start: Policy | None = None
    """A policy whose weights the agent starts from. It then takes the first actions too."""

    _plans: ClassVar[bool] = False
    """Whether an action of its policy costs too much to be found and then dropped."""

    def __post_init__(self) -> None:
        freeze(self)

    @property
    def hparam_names(self) -> tuple[str, ...]:
        """The hparams that it may read."""
        return ()

    @property
    def spec(self) -> EnvSpec:
        """The description of the task."""
        return spec_of(self.env)

    @property
    def random_rows(self) -> int:
        """How many of its steps take random actions."""
        return max(-(-self.random_steps // self.num_envs), 1)

    def init(self, key: PRNGKeyArray, hparams: Hparams, data: PyTree) -> OnlineState:
        """Start one run.

        Args:
            key: From the run's seed.
            hparams: The run's rates.
            data: None, or for imitation the buffer of demonstrations.

        Returns:
            An untrained agent, an empty replay buffer and a new episode in each environment.
        """
        key, agent_key, start_key = jax.random.split(key, 3)
        env = self._task

        def first_step(key: PRNGKeyArray) -> Transition:
            task, observation = env.reset(key)
            return env.step(key, task, RandomPolicy(self.spec).act(key, None, observation)[1])[1]

        row = jax.eval_shape(jax.vmap(first_step), jax.random.split(key, self.num_envs))
        rows, spec = -(-self.buffer_size // self.num_envs), self.spec
        replay: PyTree = (
            FrameReplay.create(row, rows, spec.stack)
            if spec.image_shape
            else Replay.create(row, rows)
        )
        agent = self._new_agent(agent_key, hparams, data, replay)
        episodes = self._start(start_key, self._behaviour(agent, hparams))
        return OnlineState(key, episodes, replay, jnp.zeros(2), agent)

    def step(self, state: OnlineState, hparams: Hparams, data: PyTree) -> tuple[OnlineState, Info]:
        """Act once in each environment, store the transitions, and make the updates that are due.

        Args:
            state: From ``init`` or from the step before.
            hparams: The run's rates.
            data: As for ``init``.

        Returns:
            The next state, and the step's mean ``reward`` with the agent's losses.
        """
        keys = jax.random.split(state.key, 4)
        state, reward = self._act(keys, state, hparams, data)
        since = unbatched(state.replay.written) - self.random_rows
        state, losses = self._finish(keys, state, hparams, data, since)
        return state, losses | reward

    def phases(self, step: int, data: PyTree) -> tuple[Phase, ...]:
        """A step as two static programs, so that the task is not compiled for each kind of work."""
        since = step + 1 - self.random_rows
        work = self._work(since)
        if work is None or not still_describes(self, "_work", "_learn"):
            return ()
        random = since <= 0 if self._plans else None
        return (
            Phase(("act", random), partial(_with_keys, self._act, random=random)),
            Phase(("learn", work), partial(_with_keys, self._finish, since=since)),
        )

    def validate(
        self, state: OnlineState, hparams: Hparams, data: PyTree
    ) -> tuple[OnlineState, Info]:
        """Report on the training episodes that have ended since the last call.

        Args:
            state: From ``step``.
            hparams: Not used.
            data: Not used.

        Returns:
            The state with its tally cleared, and the number of those ``episodes`` with their mean
            ``return``, which is NaN if there are none.
        """
        count, total = state.finished
        return state.replace(finished=jnp.zeros(2)), {"episodes": count, "return": total / count}

    def resume(self, state: OnlineState, hparams: Hparams, data: PyTree) -> OnlineState:
        """Prepare a state from a checkpoint, which cannot hold a task that runs on the host.

        Args:
            state: As it was stored.
            hparams: The run's rates.
            data: Not used.

        Returns:
            For a task on the host, the state with new episodes. For others, the state as it is.
        """
        if not traits_of(self.env).on_host:
            return state
        key, start_key = jax.random.split(state.key)
        episodes = self._start(start_key, self._behaviour(state.agent, hparams))
        return state.replace(key=key, episodes=episodes, replay=state.replay.cut())

    def export(self, state: OnlineState) -> Policy:
        """Take the policy out of a state.

        Args:
            state: From ``step``.

        Returns:
            The policy, acting without exploration.
        """
        raise NotImplementedError

    @property
    def _task(self) -> Env:
        """What the actions of ``_behaviour`` go to."""
        return episodic(self.env)

    def _act(
        self,
        keys: PRNGKeyArray,
        state: OnlineState,
        hparams: Hparams,
        data: PyTree,
        random: Array | bool | None = None,
    ) -> tuple[OnlineState, Info]:
        """The first half of a step: a transition of each environment goes into the buffer."""
        policy, env = self._behaviour(state.agent, hparams), self._task
        if self.start is not None:
            random = False
        elif random is None:
            random = unbatched(state.replay.written) < self.random_rows

        def explore(key: PRNGKeyArray, memory: State, observation: Array) -> tuple[State, Array]:
            return memory, RandomPolicy(self.spec).act(key, memory, observation)[1]

        def choose(*seen: State) -> tuple[State, Array]:
            if isinstance(random, bool):
                return (explore if random else policy.act)(*seen)
            if on_cpu() or self._plans:
                return jax.lax.cond(random, explore, policy.act, *seen)
            return select(random, explore(*seen), policy.act(*seen))

        def advance(key: PRNGKeyArray, episode: Episode) -> tuple[Episode, Transition]:
            action_key, step_key = jax.random.split(key)
            memory, action = choose(action_key, episode.memory, episode.observation)
            task, row = env.step(step_key, episode.task, action)
            return Episode(task, row.next_observation, memory, episode.reward + row.reward), row

        episodes, row = jax.vmap(advance)(jax.random.split(keys[1], self.num_envs), state.episodes)
        ended = row.terminated | row.truncated
        finished = state.finished + jnp.stack([ended.sum(), jnp.sum(ended * episodes.reward)])

        def restart(episodes: Episode) -> Episode:
            return jax.vmap(select)(ended, self._start(keys[2], policy), episodes)

        # An accelerator draws new starts at each step, for less than a wait for the host.
        branches = on_cpu() or traits_of(self.env).on_host
        episodes = when(ended.any() if branches else True, restart, episodes)
        state = state.replace(episodes=episodes, replay=state.replay.add(row), finished=finished)
        return state, {"reward": row.reward.mean()}

    def _finish(
        self, keys: PRNGKeyArray, state: OnlineState, hparams: Hparams, data: PyTree, since: Count
    ) -> tuple[OnlineState, Info]:
        """The second half of a step: the agent learns, and the key moves on."""
        agent, info = self._learn(keys[3], state.agent, hparams, data, state.replay, since)
        return state.replace(key=keys[0], agent=agent), info

    def _start(self, key: PRNGKeyArray, policy: Policy) -> Episode:
        def one(keys: PRNGKeyArray) -> Episode:
            task, observation = self._task.reset(keys[0])
            return Episode(task, observation, policy.reset(keys[1]), jnp.zeros(()))

        return jax.vmap(one)(jax.random.split(key, (self.num_envs, 2)))

    def _new_agent(
        self, key: PRNGKeyArray, hparams: Hparams, data: PyTree, replay: Replay
    ) -> State:
        """The untrained agent: any pytree."""
        raise NotImplementedError

    def _behaviour(self, agent: State, hparams: Hparams) -> Policy:
        """The policy that explores."""
        raise NotImplementedError

    def _learn(
        self,
        key: PRNGKeyArray,
        agent: State,
        hparams: Hparams,
        data: PyTree,
        replay: Replay,
        since: Count,
    ) -> tuple[State, Info]:
        """The agent after this step's updates, and their losses.

        ``since`` counts the steps since the last random one, and is negative before it.
        """
        raise NotImplementedError

    def _work(self, since: int) -> Hashable | None:
        """All that ``_learn`` makes of ``since``, such as its count of updates.

        Steps with equal work share a program, in which ``since`` is the integer of one of them.
        None for all steps leaves them to ``step``, where it is an array.
        """
        return None


def _with_keys(
    half: Callable[..., tuple[OnlineState, Info]],
    state: OnlineState,
    *rest: PyTree,
    **known: PyTree,
) -> tuple[OnlineState, Info]:
    return half(jax.random.split(state.key, 4), state, *rest, **known)


def joined(*batches: Transition) -> Transition:
    """Several batches as one."""
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *batches)


def action_bounds(spec: EnvSpec) -> tuple[Float[Array, " act"], Float[Array, " act"]]:
    return jnp.array(spec.action_low, float), jnp.array(spec.action_high, float)
