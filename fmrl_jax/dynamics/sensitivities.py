"""What one step depends on, one input at a time (Benechehab 2026, section C.3.4)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from fmrl_jax.backend.batching import on_host
from fmrl_jax.capabilities import follows
from fmrl_jax.dynamics.fitted import HasSchema
from fmrl_jax.envs.angles import wrap_angles
from fmrl_jax.envs.rollouts import RandomPolicy
from fmrl_jax.envs.tasks.base import Task
from fmrl_jax.envs.time_limit import AutoReset
from fmrl_jax.envs.wrapper import Wrapper
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Dynamics, Env


def sensitivity(
    model: Dynamics | Callable[[Array, Array | None], Array],
    key: PRNGKeyArray,
    observations: Float[ArrayLike, "rows obs"],
    actions: Shaped[ArrayLike, "rows act"] | None = None,
    *,
    nudge: float = 0.1,
) -> Float[Array, "inputs obs"]:
    """The mean absolute change of each next observation, when one input moves.

    Args:
        model: A ``Dynamics``, or a function from an observation and an action to the next one.
        key: For a random model. All moves of a row meet the same noise.
        observations: The points to measure at, ``[rows, obs]``.
        actions: The action at each, ``[rows, act]``, or None.
        nudge: How far each input moves, as a share of its deviation over these rows.

    Returns:
        ``[inputs, obs]``. The inputs are the observations and then the actions, unless those are
        discrete.

    Examples:
        >>> rows = jnp.array([[-1.0, -2.0], [1.0, 2.0]])
        >>> swap = lambda observation, action: observation[::-1]
        >>> sensitivity(swap, jax.random.key(0), rows, nudge=0.5).tolist()
        [[0.0, 0.5], [1.0, 0.0]]
    """
    if not (isinstance(model, Dynamics) or callable(model)):
        raise InputError("The model needs start and step. Wrap any other in a function.")
    if on_host(observations) and np.ndim(observations) == 2:
        spread, level = np.std(observations, axis=0), np.abs(np.asarray(observations)).max(axis=0)
        if (lost := (spread > 1e-14 * level) & (abs(nudge) * spread < 1e-5 * level)).any():
            raise InputError(
                f"Float32 rounds off a nudge of observation {lost.argmax()}, on its level of "
                f"{level[lost.argmax()]:.3g}. Subtract that level from the data, or raise `nudge`."
            )
    observations = jnp.asarray(observations, float)
    actions = None if actions is None else jnp.asarray(actions)
    if observations.ndim != 2 or (
        actions is not None and actions.shape[:-1] != (len(observations),)
    ):
        raise InputError("Give observations as [rows, obs], and actions as [rows, act].")

    def step(key: PRNGKeyArray, observation: Array, change: Array, action: Any) -> Array:
        if not isinstance(model, Dynamics):
            return model(observation + change, action)
        past = None if action is None else action[None][:0]
        start_key, step_key = jax.random.split(key)
        state = model.start(start_key, (observation + change)[None], past)
        return model.step(step_key, state, action)[1]

    schema = model.schema if follows(model, HasSchema) else None
    is_angle = np.isin(schema.observations, schema.angles) if schema else np.array(False)
    discrete = bool(schema and schema.num_actions)
    return _changes(step, key, observations, observations, actions, nudge, is_angle, discrete)


def task_sensitivity(
    env: Env, key: PRNGKeyArray, *, steps: int = 100, nudge: float = 0.1
) -> Float[Array, "inputs obs"]:
    """``sensitivity`` for a task from ``make_env``, without its noise, over random steps.

    The simulation's state moves so as to come nearest to the nudged observation. A sine, for
    instance, cannot move without its cosine.

    Args:
        env: A built-in or MJCF task.
        key: For the start and the actions.
        steps: How many states to measure at.
        nudge: How far each input moves, as a share of its deviation over those.

    Returns:
        ``[obs + act, obs]``: the mean absolute change of each next observation.
    """
    task = env
    while isinstance(task, Wrapper):
        task = task.env
    if not isinstance(task, Task) or not task.observes_state:
        raise InputError(
            "This task's state cannot be set from an observation. Use a built-in or MJCF task, "
            "or fit a model to it and pass that to sensitivity."
        )
    policy, env = RandomPolicy(task.spec), AutoReset(task)

    def visit(state: Any, key: PRNGKeyArray) -> tuple[Any, Any]:
        action_key, step_key = jax.random.split(key)
        _, action = policy.act(action_key, None, state.observation)
        return env.step(step_key, state, action)[0], (state.inner, action)

    def step(key: PRNGKeyArray, state: Any, change: Array, action: Array) -> Array:
        flat, restore = ravel_pytree(state.physics)
        slopes = jax.jacobian(lambda flat: task.observe(restore(flat)))(flat)
        moved = state.replace(physics=restore(flat + jnp.linalg.pinv(slopes) @ change))
        return task.step(key, moved, action)[1].next_observation

    keys = jax.random.split(key, steps + 1)
    states, actions = jax.lax.scan(visit, env.reset(keys[0])[0], keys[1:])[1]
    is_angle = np.isin(task.spec.observation_names, task.spec.angles)
    return _changes(step, key, states, states.observation, actions, nudge, is_angle, False)


def _changes(
    step: Callable[..., Array],
    key: PRNGKeyArray,
    states: Any,
    observations: Array,
    actions: Any,
    nudge: float,
    is_angle: np.ndarray,
    discrete: bool,
) -> Array:
    size = observations.shape[1]
    fixed = actions is None or discrete or not jnp.issubdtype(actions.dtype, jnp.floating)
    inputs = observations if fixed else jnp.concatenate([observations, actions], axis=1)
    moves = jnp.pad(jnp.diag(nudge * inputs.std(axis=0)), ((1, 0), (0, 0)))

    def one(key: PRNGKeyArray, state: Any, action: Any) -> Array:
        # One key serves every move, so that a random model's noise cancels.
        found = jax.vmap(
            lambda move: step(key, state, move[:size], action if fixed else action + move[size:])
        )(moves)
        return jnp.abs(jax.vmap(lambda row: wrap_angles(row - found[0], is_angle))(found[1:]))

    return jax.vmap(one)(jax.random.split(key, len(observations)), states, actions).mean(axis=0)
