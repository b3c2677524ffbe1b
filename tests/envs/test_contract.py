"""What every task promises. C MuJoCo steps them, as the engine is not the subject here."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fmrl_jax.envs import make_env
from fmrl_jax.envs.spec import schema_of
from fmrl_jax.interfaces import Env
from fmrl_jax.registry import TASKS

KEYS = jax.random.split(jax.random.key(0), 3)[np.array([0, 1, 2, 0])]
NAMES = [name for name in TASKS if not name.endswith(":")]
BRAX = pytest.param("brax:inverted_pendulum", marks=[pytest.mark.slow, pytest.mark.long])


@pytest.fixture(scope="module", params=[*NAMES, "mjcf", BRAX])
def env(request, arm_file):
    name = arm_file if request.param == "mjcf" else request.param
    return make_env(name, physics="mjx" if str(name).startswith("brax:") else "mujoco")


@pytest.fixture(scope="module")
def play(env):
    """One compiled program: four runs of four steps, where the second step is the limit."""

    def run(key, action):
        def advance(state, key):
            state, transition = env.step(key, state, action)
            return state, (transition, state.observation)

        state, first = env.reset(key)
        late = dataclasses.replace(state.inner, steps=jnp.int32(env.spec.max_steps - 2))
        state = dataclasses.replace(state, inner=late)
        return first, *jax.lax.scan(advance, state, jax.random.split(key, 4))[1]

    program = jax.jit(jax.vmap(run, in_axes=(0, None)))
    return lambda action: jax.device_get(program(KEYS, np.asarray(action, np.float32)))


@pytest.fixture(scope="module")
def played(env, play):
    low, high = np.array(env.spec.action_low), np.array(env.spec.action_high)
    return play(0.49 * low + 0.51 * high)


def test_shapes_follow_the_spec(env, played):
    _, steps, _ = played
    spec = env.spec
    assert isinstance(env, Env)
    chex.assert_shape(
        [steps.observation, steps.next_observation], (4, 4, len(spec.observation_names))
    )
    chex.assert_shape(steps.action, (4, 4, len(spec.action_names)))
    chex.assert_shape([steps.reward, steps.terminated, steps.truncated], (4, 4))
    chex.assert_type([steps.observation, steps.reward], np.float32)
    assert steps.terminated.dtype == steps.truncated.dtype == bool
    chex.assert_tree_all_finite(steps)


def test_columns_have_distinct_names(env):
    schema = schema_of(env)
    names = schema.observations + schema.actions
    assert len(set(names)) == len(names)
    assert (schema.rewards is not None) == env.spec.has_reward
    assert schema.dt > 0


def test_the_key_decides_the_result(played):
    first, steps, _ = played
    np.testing.assert_allclose(steps.next_observation[0], steps.next_observation[3], atol=1e-6)
    assert not np.allclose(first[0], first[1])


def test_each_step_starts_from_the_observation_in_the_state(played):
    first, steps, upcoming = played
    np.testing.assert_array_equal(steps.observation[:, 0], first)
    np.testing.assert_array_equal(steps.observation[:, 1:], upcoming[:, :-1])
    np.testing.assert_array_equal(steps.next_observation[:, [0, 2]], upcoming[:, [0, 2]])


def test_the_time_limit_truncates_and_draws_a_fresh_start(played):
    first, steps, upcoming = played
    assert (steps.truncated == [False, True, False, False]).all()
    assert not steps.terminated.any()
    for other in (first, steps.next_observation[:, 1]):
        assert (upcoming[:, 1] != other).any(axis=-1).all()


def test_actions_are_clipped_for_the_physics(env, play):
    high = np.array(env.spec.action_high)
    at_bound, beyond = play(high)[1], play(high + 5)[1]
    np.testing.assert_array_equal(beyond.next_observation, at_bound.next_observation)
    np.testing.assert_allclose(beyond.action[0, 0], high + 5)
