"""The returns of many policies in the same episodes, which an accelerator finds side by side."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.envs.collection import collect_episodes
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.envs.time_limit import without_auto_reset
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.interfaces import Env, Hparams, Info, Policy, State
from fmrl_jax.runs import Run, train

CHUNK_STEPS = 50


class Returns(NamedTuple):
    """What one policy earned in each episode, and in how many steps."""

    returns: np.ndarray
    lengths: np.ndarray
    played: dict[str, np.ndarray] | None = None
    """The episodes themselves, unless several policies played side by side."""

    @classmethod
    def of(cls, played: dict[str, np.ndarray]) -> "Returns":
        """Those of what ``collect_episodes`` gives."""
        ends = np.flatnonzero(played["terminals"] | played["timeouts"])
        return cls(episode_returns(played), np.diff(ends, prepend=-1), played)

    def metrics(self, name: str = "return") -> dict[str, float]:
        """The entries of a result: the mean return under this name, its spread and the length."""
        mean, spread, length = self.returns.mean(), self.returns.std(), self.lengths.mean()
        return {name: mean, f"{name}_std": spread, "episode_length": length}


def episode_returns(played: Mapping[str, np.ndarray]) -> np.ndarray:
    """The return of each episode in what ``collect_episodes`` gives."""
    ends = np.flatnonzero(played["terminals"] | played["timeouts"])
    return np.add.reduceat(played["rewards"].astype(float), np.append(0, ends[:-1] + 1))


def score_policies(
    env: Env,
    seed: int,
    episodes: int,
    policies: Sequence[Policy],
    on_progress: Callable[[float], None] = lambda share: None,
) -> list[Returns]:
    """Each policy's returns in the episodes that ``collect_episodes`` plays from this seed.

    One policy's few episodes fill a CPU's cores, so there the policies take turns.
    """
    found: list[Returns | None] = [None] * len(policies)
    if not on_cpu() and not traits_of(env).on_host and len(policies) > 1 and _alike(policies):
        found = _side_by_side(env, seed, episodes, policies, on_progress)

    def alone(place: int) -> Returns:
        played = collect_episodes(
            env,
            jax.random.key(seed),
            episodes=episodes,
            policy=policies[place],
            on_progress=lambda share: on_progress((place + share) / len(policies)),
        )
        return Returns.of(played)

    return [alone(place) if one is None else one for place, one in enumerate(found)]


def _alike(policies: Sequence[Policy]) -> bool:
    flat = map(jax.tree.flatten, policies)
    first, *others = [(structure, list(map(np.shape, leaves))) for leaves, structure in flat]
    return all(other == first for other in others)


def _side_by_side(
    env: Env,
    seed: int,
    episodes: int,
    policies: Sequence[Policy],
    on_progress: Callable[[float], None],
) -> list[Returns | None]:
    """The runner spreads them over devices and waves. None stands for an episode that diverged,
    which collection can explain."""
    player = _Player(env, episodes, jax.tree.structure(policies[0]))
    runs = [
        Run(seed, dict(zip(player.hparam_names, jax.tree.leaves(policy), strict=True)))
        for policy in policies
    ]
    steps = -(-spec_of(env).max_steps // CHUNK_STEPS) * CHUNK_STEPS

    def on_log(log: dict[str, np.ndarray]) -> None:
        on_progress((log["run"][0] + len(log["run"]) * log["step"][0] / steps) / len(runs))

    found = train(player, None, runs, steps=steps, log_every=CHUNK_STEPS, on_log=on_log).models
    return [one if np.isfinite(one.returns).all() else None for one in found]


class _Episode(NamedTuple):
    key: PRNGKeyArray
    play: State
    """The task's state, its observation and the policy's memory."""
    total: Array
    length: Array
    ended: Array


@dataclass(frozen=True, eq=False)
class _Player:
    """A ``Learner`` that only plays. Its hparams are the arrays of its policy."""

    env: Env
    episodes: int
    structure: PyTree

    @property
    def hparam_names(self) -> list[str]:
        return list(map(str, range(self.structure.num_leaves)))

    def init(self, key: PRNGKeyArray, hparams: Hparams, data: None) -> _Episode:
        def start(episode: Array) -> _Episode:
            own, zero = jax.random.fold_in(key, episode), jnp.zeros((), jnp.int32)
            keys = _keys(own, zero)
            play = (
                *without_auto_reset(self.env).reset(keys[0]),
                self._policy(hparams).reset(keys[1]),
            )
            return _Episode(own, play, jnp.zeros(()), zero, jnp.zeros((), bool))

        return jax.vmap(start)(jnp.arange(self.episodes))

    def step(self, state: _Episode, hparams: Hparams, data: None) -> tuple[_Episode, Info]:
        def advance(episode: _Episode) -> _Episode:
            (task, observation, memory), keys = episode.play, _keys(episode.key, episode.length)
            memory, action = self._policy(hparams).act(keys[2], memory, observation)
            task, row = without_auto_reset(self.env).step(keys[3], task, action)
            finite = jnp.isfinite(action).all() & jnp.isfinite(row.next_observation).all()
            earned = jnp.where(episode.ended, 0, jnp.where(finite, row.reward, jnp.nan))
            length = episode.length + ~episode.ended
            ends = row.terminated | row.truncated | (length >= spec_of(self.env).max_steps)
            play = task, row.next_observation, memory
            return _Episode(episode.key, play, episode.total + earned, length, episode.ended | ends)

        return jax.vmap(advance)(state), {}

    def validate(self, state: _Episode, hparams: Hparams, data: None) -> tuple[_Episode, Info]:
        return state, {"stopped": state.ended.all()}

    def export(self, state: _Episode) -> Returns:
        return Returns(np.asarray(state.total, float), np.asarray(state.length))

    def _policy(self, hparams: Hparams) -> Policy:
        return jax.tree.unflatten(self.structure, [hparams[name] for name in self.hparam_names])


def _keys(episode_key: PRNGKeyArray, step: Array) -> PRNGKeyArray:
    """As collection draws them: for the task's start, the policy's, the action and the step."""
    return jax.random.split(jax.random.fold_in(episode_key, step), 4)
