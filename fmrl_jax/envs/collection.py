"""Collect whole episodes into NumPy arrays."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import psutil
from jaxtyping import PRNGKeyArray

from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.data.files.frames import FrameStore
from fmrl_jax.envs.lanes import Record, play_chunks, step_keys
from fmrl_jax.envs.randomisation import drawn_by, is_randomised, without_randomisation
from fmrl_jax.envs.rollouts import RandomPolicy
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.envs.time_limit import without_auto_reset
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env, Policy, Transition

_RANGE_EPISODES = 16
_LANES_PER_CORE = 256
_LANES_PER_ACCELERATOR = 4096
# A planner takes megabytes for each lane.
_POLICY_LANES_PER_ACCELERATOR = 1024
_MAX_LANES = 2**17


class NotFiniteError(InputError):
    """An episode had an action, a reward or a state that is not finite."""


def collect_episodes(
    env: Env,
    key: PRNGKeyArray,
    *,
    episodes: int,
    num_envs: int | None = None,
    policy: Policy | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> dict[str, np.ndarray]:
    """Play whole episodes on all devices. Episode i depends only on ``key`` and i.

    Args:
        env: The task, which needs a ``spec``.
        key: For the starts, the steps and the actions.
        episodes: How many episodes to play.
        num_envs: How many are played side by side. By default up to 256 for each CPU
            device, and for each accelerator 4,096, or 1,024 under a policy.
        policy: What acts. By default the actions are uniform random.
        on_progress: Receives the share of the work that is done, from 0 to 1.

    Returns:
        ``observations``, ``actions``, ``rewards``, ``next_observations``, ``terminals`` and
        ``timeouts``, with one row for each transition, episode after episode. Images are stored
        once, under ``frames``, and an observation is then the indices of its frames. What each
        episode of a randomised task drew is under ``factor_NAME``, with a row for each episode.

    Examples:
        >>> from fmrl_jax.envs import make_env
        >>> collect_episodes(make_env("pendulum"), jax.random.key(0), episodes=2)["actions"].shape
        (400, 1)
    """
    spec, traits = spec_of(env), traits_of(env)
    if episodes < 1:
        raise InputError(f"Cannot collect {episodes} episodes. Ask for one or more.")
    if num_envs is not None and not 1 <= num_envs <= _MAX_LANES:
        raise InputError(f"Cannot step {num_envs:,} environments. Ask for 1 to {_MAX_LANES:,}.")
    shortest = 1 if traits.ends_early else spec.max_steps
    _check_memory(spec, episodes, shortest)
    check_lanes(env, min(num_envs or 1, episodes))

    # Where the host does the work, neither a faster program nor more devices gain anything.
    idle = policy is None and traits.calls_host
    chunks: list[Record] = []
    store = FrameStore(spec.image_shape, spec.stack) if spec.image_shape else None
    rows = started = finished = finished_rows = 0
    for chunk in play_chunks(
        without_auto_reset(env),  # The lanes keep the time.
        RandomPolicy(spec) if policy is None else policy,
        key,
        num_envs=count_lanes(env, episodes, num_envs, random=policy is None),
        max_steps=spec.max_steps,
        optimise=not idle and (policy is not None or episodes > traits.brief_episodes),
        spread=not idle,
    ):
        chunk = jax.tree.map(operator.itemgetter(chunk.episode < episodes), chunk)
        if store is not None:
            step = chunk.transition
            images = {x: store.add(getattr(step, x)) for x in ("observation", "next_observation")}
            chunk = chunk.replace(transition=step.replace(**images))
        _check_finite(chunk)
        chunks.append(chunk)
        ended = chunk.transition.terminated | chunk.transition.truncated
        rows += len(ended)
        started += int(np.sum(chunk.step == 0))
        finished += int(ended.sum())
        finished_rows += int(np.sum(chunk.step[ended] + 1))
        # How long episodes last shows only now, where they can end early.
        _check_memory(spec, episodes, rows // started)
        if on_progress is not None:
            on_progress((finished + (rows - finished_rows) / spec.max_steps) / episodes)
        if finished == episodes:
            break
    frames = {} if store is None else {"frames": store.frames()}
    return _in_episode_order(chunks) | frames | _factors(env, key, episodes)


def count_lanes(env: Env, episodes: int, num_envs: int | None = None, random: bool = True) -> int:
    """How many environments a collection steps side by side: as few as need no further round."""
    traits, each = traits_of(env), _LANES_PER_CORE
    if not (on_cpu() or traits.calls_host):
        each = _LANES_PER_ACCELERATOR if random else _POLICY_LANES_PER_ACCELERATOR
    most = min(each * jax.local_device_count(), max(traits.most_episodes // 2, 1), _MAX_LANES)
    return math.ceil(episodes / math.ceil(episodes / (num_envs or most)))


def check_lanes(env: Env, count: int) -> None:
    """Refuse more episodes at once than a task on the host can hold."""
    if count > (most := traits_of(env).most_episodes):
        raise InputError(
            f"This task plays at most {most:,} episodes at once, and {count:,} were "
            "asked for. Lower `num_envs`, or make fewer runs."
        )


def measure_range(env: Env) -> tuple[float, ...]:
    """Each observation's greatest minus least value, over random episodes from a fixed seed.

    They are the nominal task's, so that a level of noise means the same however it is randomised.
    """
    data = collect_episodes(without_randomisation(env), jax.random.key(0), episodes=_RANGE_EPISODES)
    seen = np.concatenate([data["observations"], data["next_observations"]])
    return tuple(np.ptp(seen, axis=0).tolist())


def _factors(env: Env, key: PRNGKeyArray, episodes: int) -> dict[str, np.ndarray]:
    if not is_randomised(env):
        return {}
    # A task on the host makes no call here, since nothing of its state is used.
    draw = jax.vmap(lambda episode: drawn_by(env.reset(step_keys(key, episode, 0)[0])[0]))
    drawn = jax.jit(draw)(np.arange(episodes, dtype=np.int32))
    return {f"factor_{name}": np.asarray(values) for name, values in drawn.items()}


def _check_memory(spec: EnvSpec, episodes: int, length: int) -> None:
    row_bytes = 4 * (2 * len(spec.observation_names) + len(spec.action_names) + 4)
    row_bytes += math.prod(spec.image_shape or (0,)) // spec.stack
    # The chunks and their ordered copy exist together.
    needed, memory = 2 * episodes * length * row_bytes, psutil.virtual_memory().total
    if needed > memory:
        raise InputError(
            f"{episodes:,} episodes need at least {needed / 1e9:,.1f} GB of memory, and there are "
            f"{memory / 1e9:,.1f} GB. Collect fewer episodes at a time."
        )


def _check_finite(chunk: Record) -> None:
    step = chunk.transition
    columns = step.action, step.reward, step.next_observation
    broken = np.concatenate([np.nonzero(~np.isfinite(column))[0] for column in columns])
    if broken.size == 0:
        return
    row = broken.min()
    place = f"at step {chunk.step[row]} of episode {chunk.episode[row]}"
    if not np.isfinite(step.action[row]).all():
        raise NotFiniteError(f"The policy's action is not finite {place}. Check the policy.")
    if (
        np.isfinite(step.next_observation[row]).all()
        and abs(step.next_observation[row]).max() < 1e6
    ):
        raise NotFiniteError(
            f"The reward is not finite {place}. Check `reward_fn`, if you gave one."
        )
    raise NotFiniteError(
        f"The simulation diverged: its state is not finite {place}. "
        "Give the model a smaller time step, weaker actuators or more damping."
    )


def _in_episode_order(chunks: list[Record]) -> dict[str, np.ndarray]:
    lengths = np.bincount(np.concatenate([chunk.episode for chunk in chunks]))
    first_rows = np.cumsum(lengths) - lengths
    places = [first_rows[chunk.episode] + chunk.step for chunk in chunks]

    def gather(*parts: np.ndarray) -> np.ndarray:
        column = np.empty((lengths.sum(), *parts[0].shape[1:]), parts[0].dtype)
        for rows, part in zip(places, parts, strict=True):
            column[rows] = part
        return column

    return as_columns(jax.tree.map(gather, *(chunk.transition for chunk in chunks)))


def as_columns(data: Transition) -> dict[str, Any]:
    """A batch of ``Transition``s under the keys of a collected file."""
    return {
        "observations": data.observation,
        "actions": data.action,
        "rewards": data.reward,
        "next_observations": data.next_observation,
        "terminals": data.terminated,
        "timeouts": data.truncated & ~data.terminated,
    }
