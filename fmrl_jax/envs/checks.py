"""Check that the user's own ``Env`` keeps the contract of a task, before anything is compiled."""

import math
from collections.abc import Callable
from contextlib import suppress
from numbers import Integral, Real

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from fmrl_jax.data.choices import counts_of
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.envs.traits import StepFunction, traits_of
from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.interfaces import Env, Transition

_KINDS = {"bool": jnp.bool_, "float": jnp.floating, "uint8": jnp.uint8, "int": jnp.integer}


def check_task(name: str, env: Env) -> None:
    """Refuse a task whose spec, ``reset`` or ``step`` would fail or mislead inside a program.

    It is traced once, and nothing is computed.
    """
    if not all(callable(getattr(env, method, None)) for method in ("reset", "step")):
        raise InputError(
            f"{name} is no task: {type(env).__name__} lacks reset(key) or step(key, state, "
            "action). Name a fmrl_jax.Env, or a class or function that makes one."
        )
    spec = spec_of(env)
    if fault := _fault_of(spec):
        raise InputError(f"The spec of {name} {fault}")
    observation = "uint8" if spec.image_shape else "float", spec.observation_shape
    action = "float" if spec.num_actions is None else "int", (len(spec.action_names),)
    key = jax.eval_shape(jax.random.key, 0)

    state, first = _trace(f"{name}.reset", "its observation", env.reset, key)
    _check_array(f"The observation from {name}.reset", first, *observation)
    given = jax.ShapeDtypeStruct(action[1], jnp.result_type(int if spec.num_actions else float))
    following, step = _trace(f"{name}.step", "a Transition", env.step, key, state, given)
    if not isinstance(step, Transition):
        raise InputError(
            f"{name}.step returns a {type(step).__name__} after the state. Return a "
            "fmrl_jax.Transition."
        )
    expected = {"observation": observation, "action": action, "next_observation": observation}
    expected |= {"reward": ("float", ()), "terminated": ("bool", ()), "truncated": ("bool", ())}
    for field, (kind, shape) in expected.items():
        _check_array(f"Transition.{field} from {name}.step", getattr(step, field), kind, shape)
    if _layout(following) != _layout(state):
        raise InputError(
            f"The state of {name} is {_layout(state)} after reset, and {_layout(following)} after "
            "step. Keep its structure, shapes and types the same."
        )
    if not spec.image_shape:
        traits, sizes = traits_of(env), (len(spec.observation_names), len(spec.action_names))
        check_function(f"{name}.reward_fn", traits.reward_fn, *sizes)
        check_function(f"{name}.done_fn", traits.done_fn, *sizes)


def check_function(
    label: str, function: StepFunction | None, observations: int, actions: int
) -> None:
    """Refuse a reward or termination that JAX cannot trace, or that gives more than one value."""
    if function is None:
        return
    zeros: list = [np.zeros(size, np.float32) for size in (observations, actions, observations)]
    try:
        shape = jax.eval_shape(lambda *step: jnp.asarray(function(*step)), *zeros).shape
        # NumPy refuses an index past the end, which JAX would read as the last one.
        with suppress(AttributeError, TypeError), np.errstate(all="ignore"):
            function(*zeros)
    except Exception as error:  # The user's code may raise anything.
        raise InputError(
            f"{label} failed ({reason_of(error, with_type=True)}). Write it in jax.numpy, as a "
            f"function of an observation of {observations} values, an action of {actions}, and "
            "the next observation."
        ) from error
    if shape:
        raise InputError(f"{label} returns the shape {shape}. Return one value, of shape ().")


def _fault_of(spec: EnvSpec) -> str | None:
    observations, actions = spec.observation_names, spec.action_names
    if not all(isinstance(names, tuple) for names in (observations, actions, spec.angles)):
        return 'has a text in place of names. Give a tuple of them, such as ("x",).'
    names, bounds = observations + actions, (spec.action_low, spec.action_high)
    if not all(isinstance(x, str) for x in names) or len(set(names)) < len(names):
        return f"has the names {names}. Give each observation and action a text of its own."
    if not (observations or spec.image_shape):
        return "has no observations. Give their names in observation_names."
    if not (isinstance(spec.max_steps, Integral) and 1 <= spec.max_steps < 2**31):
        return f"has max_steps={spec.max_steps!r}. Give a whole number of steps, from 1."
    if spec.dt is not None and not (isinstance(spec.dt, Real) and 0 < spec.dt < math.inf):
        return f"has dt={spec.dt!r}. Give the seconds of a step, or None."
    if unknown := [angle for angle in spec.angles if angle not in observations]:
        return f"has the angle {unknown[0]!r}. Choose from its observation_names."
    if spec.observation_range and len(spec.observation_range) != len(observations):
        return "needs one observation_range for each observation. Give them all, or None."
    if spec.num_actions is not None:
        counts = counts_of(spec.num_actions) or (0,)
        if len(actions) != len(counts) or not all(
            isinstance(x, Integral) and x > 0 for x in counts
        ):
            return (
                "has discrete actions. Give one of action_names, and num_actions from 1, for each "
                "choice."
            )
    elif any(len(ends) != len(actions) for ends in bounds) or not np.less_equal(*bounds).all():
        return (
            f"has {len(actions)} action_names, action_low={bounds[0]} and action_high={bounds[1]}. "
            "Give each action a low and a high, in that order, or give num_actions."
        )
    return None


def _trace(label: str, second: str, method: Callable, *arguments: PyTree) -> tuple[PyTree, PyTree]:
    try:
        # A new function, since JAX would hash the task and remember what it did the last time.
        result = jax.eval_shape(lambda *traced: method(*traced), *arguments)
    except Exception as error:  # The user's code may raise anything.
        raise InputError(
            f"{label} failed when JAX traced it ({reason_of(error, with_type=True)}). Write it in "
            "jax.numpy, with jnp.where in place of if, and keep only arrays in the state."
        ) from error
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise InputError(f"{label} does not return a pair. Return the state and {second}.")
    return result[0], result[1]


def _check_array(label: str, found: Array, kind: str, shape: tuple[int, ...]) -> None:
    is_array = isinstance(found, jax.ShapeDtypeStruct)
    if not (is_array and found.shape == shape and jnp.issubdtype(found.dtype, _KINDS[kind])):
        raise InputError(
            f"{label} is {_layout(found)}. Make it {kind} of shape {shape}, to fit the task's spec."
        )


def _layout(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: f"{leaf.dtype} of shape {leaf.shape}", tree)
