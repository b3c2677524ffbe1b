"""Tasks whose physics and sensors are drawn anew for each episode."""

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.capabilities import follows
from fmrl_jax.envs.angles import wrap_angles
from fmrl_jax.envs.spec import require_vectors, spec_of
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.envs.wrapper import WrappedState, Wrapper, wrappers_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env, State, Transition
from fmrl_jax.settings import refuse_unknown

Ranges: TypeAlias = Mapping[str, tuple[float, float]] | Sequence[str]
"""The least and the greatest value by name, or terms ``NAME=LOW,HIGH``."""
SENSORS = ("noise", "offset", "delay")
EACH = "each"
_LIMITS = {"noise": (0, 10), "offset": (-10, 10), "delay": (0, 100)}
_FACTOR_LIMITS = (1e-6, 1e6)
# The task gets the caller's key unchanged, so its starts are those of the nominal task.
_PHYSICS_STREAM, _SENSOR_STREAM = 2**31 - 3, 2**31 - 4


class Randomisable(Protocol):
    """A task whose physics takes factors. One of your own then serves ``randomise`` too."""

    @property
    def factor_parts(self) -> Mapping[str, Sequence[str]]:
        """For each factor, the names of the parts that may each have their own, such as bodies."""

    def with_factors(self, factors: Mapping[str, Array]) -> Env:
        """Make the task with other physics.

        Args:
            factors: Some of them, by name. Each is a scalar, or a vector with one value for each
                of its parts. They are traced.

        Returns:
            A task with the same spec, and with states of the same structure.
        """


def read_randomise(given: Ranges) -> dict[str, tuple[float, float]]:
    """The ranges by name, checked.

    >>> read_randomise(["Mass=0.5,2", "delay=0,3"])
    {'mass': (0.5, 2.0), 'delay': (0.0, 3.0)}
    """
    if isinstance(given, Mapping):
        given = [f"{name}={','.join(map(str, np.ravel(ends)))}" for name, ends in given.items()]
    ranges = {}
    for term in [given] if isinstance(given, str) else given:
        name, _, values = term.rpartition("=")
        kind, colon, part = name.strip().partition(":")
        try:
            low, high = map(float, values.split(","))
        except ValueError:
            low = high = math.nan
        if not (kind and low <= high):
            raise InputError(
                f"`randomise` has {term!r}. Write NAME=LOW,HIGH with LOW up to HIGH, as in "
                "mass=0.5,2."
            )
        least, most = _LIMITS.get(kind := kind.lower(), _FACTOR_LIMITS)
        if not least <= low <= high <= most or (kind == "delay" and (low % 1 or high % 1)):
            values = "whole steps" if kind == "delay" else "values"
            raise InputError(f"`randomise` has {term!r}. Give {values} from {least:g} to {most:g}.")
        if (name := kind + colon + part) in ranges:
            raise InputError(f"`randomise` names {name} twice. Name it once.")
        ranges[name] = low, high
    return ranges


def varies_physics(given: Ranges) -> bool:
    return any(name not in SENSORS for name in read_randomise(given))


class DrawnState(WrappedState):
    """The state of a task with what its episode drew."""

    drawn: dict[str, Array]
    waiting: Float[Array, "delay act"] | None = None
    """The latest actions, newest first."""

    @property
    def steps(self) -> Array:
        state = self.inner
        while type(state) is WrappedState:
            state = state.inner
        return state.steps


class RandomPhysics(Wrapper):
    """Draws log-uniform factors at each reset. ``NAME:PART`` is one part's, and ``NAME:each`` gives
    every part its own. Factors that meet in a part multiply."""

    def __init__(self, env: Env, ranges: Mapping[str, tuple[float, float]], task: str) -> None:
        super().__init__(env)
        altered = isinstance(env, Wrapper) or traits_of(env).calls_host
        if not follows(env, Randomisable):
            raise InputError(
                f"The physics of {task} cannot be randomised: that takes MJX, pendulum, or a task "
                f"of your own with with_factors. It can vary in {', '.join(SENSORS)}."
            )
        if altered:
            raise InputError(
                f"The physics of {task} cannot be randomised once it is made with other options. "
                "Give `randomise` to the make_env that has them."
            )
        self._task, self._ranges, self._parts = env, dict(ranges), dict(env.factor_parts)
        for name in ranges:
            kind, colon, part = name.partition(":")
            refuse_unknown(f"factor of {task} called", [kind], [*self._parts, *SENSORS])
            known = [EACH, *self._parts[kind]] if self._parts.get(kind) else []
            refuse_unknown(f"part with a {kind} called", [part] * len(colon), known)

    def reset(self, key: PRNGKeyArray) -> tuple[DrawnState, Array]:
        drawn = {}
        for place, (name, ends) in enumerate(sorted(self._ranges.items())):
            kind, _, part = name.partition(":")
            shape = (len(self._parts[kind]),) * (part == EACH)
            drawn[name] = _draw(jax.random.fold_in(key, _PHYSICS_STREAM), place, shape, *ends)
        inner, observation = self._varied(drawn).reset(key)
        return DrawnState(inner, observation, drawn), observation

    def step(
        self, key: PRNGKeyArray, state: DrawnState, action: Array
    ) -> tuple[DrawnState, Transition]:
        inner, transition = self._varied(state.drawn).step(key, state.inner, action)
        return state.replace(inner=inner, observation=transition.next_observation), transition

    def _varied(self, drawn: Mapping[str, Array]) -> Env:
        factors: dict[str, Any] = {}
        for name, value in drawn.items():
            kind, _, part = name.partition(":")
            if part not in ("", EACH):
                value = jnp.where(np.equal(self._parts[kind], part), value, 1)
            factors[kind] = factors.get(kind, 1) * value
        return self._task.with_factors(factors)


class RandomSensors(Wrapper):
    """Draws a level of noise, an offset for each observation and a delay at each reset.

    The first two are shares of the observations' ranges. A transition holds the action that was
    asked for. Until the first one arrives, the task gets the middle of its bounds, or choice 0.
    """

    def __init__(
        self, env: Env, ranges: Mapping[str, tuple[float, float]], extent: Sequence[float]
    ) -> None:
        super().__init__(env)
        require_vectors(spec := spec_of(env), "`randomise`")
        self._ranges, self._extent = dict(ranges), np.asarray(extent, np.float32)
        self._is_angle = np.isin(spec.observation_names, spec.angles)
        self.noise, self.longest_delay = (ranges.get(x, (0, 0))[1] for x in ("noise", "delay"))

    def reset(self, key: PRNGKeyArray) -> tuple[DrawnState, Array]:
        own, spec, drawn, waiting = jax.random.fold_in(key, _SENSOR_STREAM), self.spec, {}, None
        for place, name in enumerate(SENSORS):
            if name == "delay" and name in self._ranges:
                low, high = map(int, self._ranges[name])
                drawn[name] = jax.random.randint(jax.random.fold_in(own, place), (), low, high + 1)
                idle = jnp.array(np.add(spec.action_low, spec.action_high) / 2, float)
                idle = jnp.zeros(len(spec.action_names), int) if spec.num_actions else idle
                waiting = jnp.tile(idle, (high, 1))
            elif name in self._ranges:
                shape = self._extent.shape if name == "offset" else ()
                drawn[name] = _draw(own, place, shape, *self._ranges[name])
        inner, clean = self.env.reset(key)
        observation = self._read(own, clean, drawn)
        return DrawnState(inner, observation, drawn, waiting), observation

    def step(
        self, key: PRNGKeyArray, state: DrawnState, action: Array
    ) -> tuple[DrawnState, Transition]:
        arriving, waiting = action, state.waiting
        if waiting is not None:
            line = jnp.vstack([jnp.asarray(action, waiting.dtype), waiting])
            arriving, waiting, action = line[state.drawn["delay"]], line[:-1], line[0]
        inner, clean = self.env.step(key, state.inner, arriving)
        own = jax.random.fold_in(key, _SENSOR_STREAM)
        seen = self._read(own, clean.next_observation, state.drawn)
        changed = {"observation": state.observation, "next_observation": seen}
        changed |= {} if waiting is None else {"action": action}
        return DrawnState(inner, seen, state.drawn, waiting), dataclasses.replace(clean, **changed)

    def _read(self, key: PRNGKeyArray, clean: Array, drawn: Mapping[str, Array]) -> Array:
        if not drawn.keys() & {"noise", "offset"}:
            return clean
        noise = jax.random.normal(jax.random.fold_in(key, len(SENSORS)), clean.shape)
        error = drawn.get("offset", 0) + drawn.get("noise", 0) * noise
        return wrap_angles(clean + self._extent * error, self._is_angle)


def _draw(key: PRNGKeyArray, place: int, shape: tuple[int, ...], low: float, high: float) -> Array:
    """Log-uniform, or uniform where the range is not above zero."""
    share = jax.random.uniform(jax.random.fold_in(key, place), shape)
    return low * (high / low) ** share if low > 0 else low + (high - low) * share


def drawn_by(state: State) -> dict[str, Array]:
    """All that the episode in this state drew, by name."""
    drawn: dict[str, Array] = {}
    while isinstance(state, WrappedState):
        drawn |= state.drawn if isinstance(state, DrawnState) else {}
        state = state.inner
    return drawn


def arriving_action(state: State, action: Array) -> Array:
    """The action that reaches the task when this one is asked for in this state."""
    while isinstance(state, WrappedState):
        if isinstance(state, DrawnState) and state.waiting is not None:
            return jnp.vstack([action, state.waiting])[state.drawn["delay"]]
        state = state.inner
    return action


def is_randomised(env: Env) -> bool:
    return bool(wrappers_of(env, RandomPhysics, RandomSensors))


def without_randomisation(env: Env) -> Env:
    """The nominal task, inside all its other wrappers."""
    if not (isinstance(env, Wrapper) and is_randomised(env)):
        return env
    inner = without_randomisation(env.env)
    if isinstance(env, RandomPhysics | RandomSensors):
        return inner
    outer = copy.copy(env)
    outer.env = inner
    return outer


def longest_delay(env: Env) -> int:
    """The most steps for which an action can be held back."""
    return int(sum(one.longest_delay for one in wrappers_of(env, RandomSensors)))
