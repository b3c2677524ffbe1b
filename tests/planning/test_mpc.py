from functools import partial

import jax
import jax.numpy as jnp
import pytest
from flax import struct
from jax.tree_util import Partial

from fmrl_jax import Policy
from fmrl_jax.dynamics import Simulation
from fmrl_jax.planning import MPC, GuidedMPC, cem

KEY = jax.random.key(0)
LOW, HIGH = -jnp.ones(1), jnp.ones(1)
CAREFUL = partial(cem, candidates=512, rounds=12)


class Walker(struct.PyTreeNode):
    """Somebody else's ``Dynamics``: the action is added to the position, with noise."""

    noise: float = 0.0

    def start(self, key, observations, actions=None):
        return observations[-1]

    def step(self, key, state, action):
        state = state + action + self.noise * jax.random.normal(key)
        return state, state, -jnp.sum(state**2 + action**2)


class Uniform(struct.PyTreeNode):
    def reset(self, key):
        return None

    def act(self, key, memory, observation):
        return None, jax.random.uniform(key, (1,), minval=-1)


def first_action(policy, position):
    assert isinstance(policy, Policy)
    return float(policy.act(KEY, policy.reset(KEY), jnp.array([position]))[1][0])


def test_the_action_is_that_of_the_riccati_equation():
    cost = 0.0
    for _ in range(4):
        gain = (1 + cost) / (2 + cost)
        cost = gain
    policy = MPC(Simulation(Walker()), LOW, HIGH, horizon=4, planner=CAREFUL)
    assert first_action(policy, 1.2) == pytest.approx(-gain * 1.2, abs=0.02)
    assert first_action(policy, -5.0) == pytest.approx(1, abs=0.01)


def test_nothing_is_earned_past_a_termination():
    def forward(observation, action, following):
        return following[0]

    policy = MPC(Simulation(Walker(), forward), LOW, HIGH, horizon=6, planner=CAREFUL)
    assert first_action(policy, 0.0) > 0.9
    cliff = Simulation(Walker(), forward, lambda observation, action, following: following[0] > 0.5)
    assert 0.3 < first_action(policy.replace(simulation=cliff), 0.0) <= 0.5


def test_particles_keep_a_margin_for_noise():
    def reward(observation, action, following):
        return following[0] - 20.0 * (following[0] > 0.5)

    def action(noise):
        simulation = Simulation(Walker(noise), reward)
        return first_action(MPC(simulation, LOW, HIGH, 1, CAREFUL, particles=64), 0.0)

    assert action(0.0) == pytest.approx(0.5, abs=0.02)
    assert -0.3 < action(0.2) < 0.2


def test_the_value_speaks_for_what_lies_past_the_horizon():
    value = Partial(lambda observation: -4 * (observation[0] - 1) ** 2)
    policy = GuidedMPC(Simulation(Walker()), Uniform(), value, 0.5, 1, candidates=2000, elites=0.01)
    # The greatest of -2a² - 0.5 · 4(a - 1)².
    assert first_action(policy, 0.0) == pytest.approx(0.5, abs=0.02)
    assert first_action(policy.replace(discount=0.0), 0.0) == pytest.approx(0, abs=0.02)


class Walkers(Walker):
    """Members whose steps differ in length."""

    members = 2

    def member(self, index):
        return Walker(0.1 * index)


def test_a_plan_shared_among_the_cores_is_the_plan_of_one_core():
    planner = partial(cem, candidates=33)
    policy = MPC(Simulation(Walkers()), LOW, HIGH, horizon=4, planner=planner)
    arguments = KEY, policy.reset(KEY), jnp.array([0.7])
    (_, plan), action = policy.act(*arguments)
    for (_, alone), _ in (
        jax.jit(policy.act)(*arguments),
        jax.jit(lambda: policy.act(*arguments))(),
    ):
        assert jnp.allclose(plan, alone, atol=1e-5)
    assert jnp.allclose(action + jax.device_put(1.0, jax.devices()[1]), action + 1)
