"""Any Gymnasium task with vector observations, stepped on the host."""

import itertools
import math
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.bridge import call_host
from fmrl_jax.envs.action_repeat import repeated_spec
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.envs.time_limit import KeepsTime
from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.interfaces import Transition

MOST_EPISODES = 1024
"""Episodes under way at once. Past it, the one that has waited longest gives up its environment."""


class GymState(struct.PyTreeNode):
    seed: Array
    ticket: Array
    """The host's name for this state, which is good for one step. Zero before the first."""
    observation: Array
    steps: Array


class GymTask(KeepsTime):
    """An episode borrows an environment at its first step, and gives it back at its last.

    So a reset costs no environment and can be discarded, but a later state is good for one step.
    """

    family = "gym"
    reward_fn = None
    done_fn = None
    on_host = calls_host = True
    most_episodes = MOST_EPISODES

    def __init__(self, name: str, action_repeat: int = 1) -> None:
        self.steps_per_action = action_repeat
        self._name, self._label = name, f"{self.family}:{name}"
        try:
            env = self._new()
        except Exception as error:  # A task's own constructor may raise anything.
            reason = reason_of(error)
            raise InputError(
                f"{self._label} cannot be made ({reason}). Name another ID."
            ) from error
        self.spec = repeated_spec(self._describe(env), action_repeat)
        first, again = (np.array(env.reset(seed=0)[0]) for _ in range(2))
        if not np.array_equal(first, again, equal_nan=True):
            raise InputError(
                f"{self._label} starts differently twice from one seed. In its reset, call "
                "super().reset(seed=seed), and draw from self.np_random."
            )
        self._actions: Any = env.action_space
        self._idle = [env]
        self._playing: OrderedDict[int, gymnasium.Env] = OrderedDict()
        self._tickets = (count % (2**31 - 1) + 1 for count in itertools.count())
        self._lock = threading.Lock()

    def make(self) -> gymnasium.Env:
        """A new environment on the host."""
        return gymnasium.make(self._name)

    def reset(self, key: PRNGKeyArray) -> tuple[GymState, Array]:
        seed, zero = jax.random.bits(key, (), jnp.uint32), jnp.zeros((), jnp.int32)
        dtype = np.uint8 if self.spec.image_shape else np.float32
        shape = jax.ShapeDtypeStruct(self.spec.observation_shape, dtype)
        observation = call_host(self._first_observations, shape, seed)
        return GymState(seed, zero, observation, zero), observation

    def step(
        self, key: PRNGKeyArray, state: GymState, action: Array
    ) -> tuple[GymState, Transition]:
        action = jnp.asarray(action, float if self.spec.num_actions is None else int)
        if action.shape != (len(self.spec.action_names),):
            raise InputError(
                f"The action has shape {action.shape}, and the task takes "
                f"({len(self.spec.action_names)},). Pass one action, and use jax.vmap for a batch."
            )
        late = state.steps + 1 >= self.spec.max_steps
        result = state.ticket, state.observation, jnp.zeros(()), late, late
        ticket, observation, reward, terminated, truncated = call_host(
            self._advance, result, state.seed, state.ticket, action, late
        )
        transition = Transition(
            state.observation, action, reward, observation, terminated, truncated
        )
        return GymState(state.seed, ticket, observation, state.steps + 1), transition

    def replay(self, states: Sequence[GymState], actions: Sequence[Array]) -> Iterator[Any]:
        """The episode again, in an environment of its own, with a shot of each state."""
        env = self._new()
        env.reset(seed=int(states[0].seed))
        yield self._shot(env.unwrapped)
        for action in actions:
            env.step(self._in_space(np.asarray(action)))
            yield self._shot(env.unwrapped)

    def _shot(self, env: Any) -> Any:
        """A MuJoCo task's model and data, or else the task's own picture."""
        if hasattr(env, "mujoco_renderer"):
            return env.model, env.data
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise InputError(
                f"{self._label} cannot draw itself. Give it the render mode rgb_array."
            )
        env.render_mode = "rgb_array"
        try:
            return np.asarray(env.render())
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"{self._label} cannot draw itself: {reason_of(error)}.") from error

    def _first_observations(self, seeds: np.ndarray) -> np.ndarray:
        with self._lock:
            env = self._borrow()
            self._idle.append(env)
            return np.stack([env.reset(seed=int(seed))[0] for seed in seeds])

    def _advance(self, *batch: np.ndarray) -> tuple[np.ndarray, ...]:
        with self._lock:
            results = [self._advance_one(*example) for example in zip(*batch, strict=True)]
        return tuple(map(np.stack, zip(*results, strict=True)))

    def _advance_one(
        self, seed: np.ndarray, ticket: np.ndarray | int, action: np.ndarray, late: np.ndarray
    ) -> tuple[int, np.ndarray, float, bool, bool]:
        if ticket == 0:
            env = self._borrow()
            env.reset(seed=int(seed))
        elif int(ticket) in self._playing:
            env = self._playing.pop(int(ticket))
        else:
            raise InputError(
                f"This state of {self._label} has ended or was stepped before, or more than "
                f"{MOST_EPISODES:,} episodes are under way. Reset the task."
            )
        observation, reward, terminated, truncated, _ = env.step(self._in_space(action))
        truncated = bool(truncated or late) and not terminated
        ticket = -1
        if terminated or truncated:
            self._idle.append(env)
        else:
            self._playing[ticket := next(self._tickets)] = env
        return ticket, np.array(observation), float(reward), bool(terminated), bool(truncated)

    def _in_space(self, action: np.ndarray) -> np.ndarray | int:
        space = self._actions
        if isinstance(space, Discrete):
            return int(space.start + action[0])
        if isinstance(space, MultiDiscrete | MultiBinary):
            return (action + (self.spec.first_action or 0)).reshape(space.shape).astype(space.dtype)
        # A run that has diverged must not take the others down with it.
        action = np.nan_to_num(action).reshape(space.shape)
        return np.clip(action, space.low, space.high).astype(space.dtype)

    def _borrow(self) -> gymnasium.Env:
        if self._idle:
            return self._idle.pop()
        if len(self._playing) > MOST_EPISODES:
            return self._playing.popitem(last=False)[1]
        return self._new()

    def _new(self) -> gymnasium.Env:
        return (
            self.make()
            if self.steps_per_action == 1
            else Holding(self.make(), self.steps_per_action)
        )

    def _describe(self, env: Any) -> EnvSpec:
        return spec_from_spaces(self._label, env)


class Holding(gymnasium.Wrapper):
    """Takes each action ``count`` times, or until the episode ends, and adds the rewards up."""

    def __init__(self, env: gymnasium.Env, count: int) -> None:
        super().__init__(env)
        self._count = count

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self._count):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def _action_names(space: Any) -> tuple[str, ...]:
    return tuple(f"action_{index}" for index in range(math.prod(space.shape)))


def _choices(names: tuple[str, ...], counts: Any, starts: Any) -> dict[str, Any]:
    first = np.ravel(starts) if np.any(starts) else ()
    return {"action_names": names, "num_actions": np.ravel(counts), "first_action": first}


def spec_from_spaces(label: str, env: Any) -> EnvSpec:
    observations, actions = env.observation_space, env.action_space
    if not isinstance(observations, Box) or len(observations.shape) != 1:
        raise InputError(
            f"{label} observes {type(observations).__name__} {observations.shape or ''}, and "
            "only a vector (a Box of one axis) is supported. Register it with a flattening wrapper."
        )
    if isinstance(actions, Discrete):
        fields = _choices(("action",), actions.n, actions.start)
    elif isinstance(actions, MultiDiscrete):
        fields = _choices(_action_names(actions), actions.nvec, actions.start)
    elif isinstance(actions, MultiBinary):
        fields = _choices(_action_names(actions), np.full(actions.shape, 2), 0)
    elif isinstance(actions, Box):
        fields = {
            "action_names": _action_names(actions),
            "action_low": tuple(actions.low.ravel().tolist()),
            "action_high": tuple(actions.high.ravel().tolist()),
        }
    else:
        raise InputError(
            f"{label} takes {type(actions).__name__} actions, and only Box, Discrete, "
            "MultiDiscrete and MultiBinary are supported. Register it with a wrapper that "
            "converts them."
        )
    dt, registered = getattr(env.unwrapped, "dt", None), env.spec
    return EnvSpec(
        observation_names=tuple(f"observation_{index}" for index in range(observations.shape[0])),
        max_steps=(registered and registered.max_episode_steps) or EnvSpec.max_steps,
        dt=float(dt) if isinstance(dt, float) else None,
        **fields,
    )
