from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from jax.tree_util import Partial

from fmrl_jax import InputError, Policy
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


@pytest.mark.cpu_only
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


class Drifter(struct.PyTreeNode):
    """The action changes a speed that only the last two observations reveal."""

    def start(self, key, observations, actions=None):
        speed = observations[-1] - observations[-2:][0]
        return observations[-1], speed

    def step(self, key, state, action):
        speed = state[1] + 0.1 * action
        position = state[0] + speed
        return (position, speed), position, -jnp.sum(position**2)


class Forgetful(Drifter):
    history = 1


def test_a_recurrent_model_plans_from_its_history():
    def cost(model):
        policy = MPC(Simulation(model), LOW, HIGH, horizon=10)

        def control(carry, key):
            memory, action = policy.act(key, carry[1], carry[0][0])
            state, _, reward = Drifter().step(key, carry[0], action)
            return (state, memory), -reward

        start = (jnp.array([2.0]), jnp.zeros(1)), policy.reset(KEY)
        return jax.lax.scan(control, start, jax.random.split(KEY, 60))[1][-20:].mean()

    assert cost(Drifter()) < 0.01 < 1 < cost(Forgetful())


class Counting(struct.PyTreeNode):
    history = 4

    def start(self, key, observations, actions):
        return len(observations), observations[0], actions.sum()


class Hoarding(Counting):
    def start(self, key, observations, actions):
        return observations, actions


def test_a_model_starts_from_the_real_steps_and_from_no_others():
    def started(model, steps):
        simulation = Simulation(model)
        past = simulation.no_past()
        for step in range(1, steps + 1):
            past = simulation.remember(past, jnp.full(2, 1.0 * step), jnp.full(1, 10.0 * step))
        state = simulation.start(KEY, past, jnp.full(2, steps + 1.0), 1).model
        return [np.asarray(part).tolist() for part in state]

    assert started(Counting(), 0) == [1, [1, 1], 0]
    assert started(Counting(), 2) == [3, [1, 1], 30]
    assert started(Counting(), 5) == [4, [3, 3], 120]
    assert started(Hoarding(), 1) == [[[1, 1], [1, 1], [1, 1], [2, 2]], [[0], [0], [10]]]


class Gains(Walker):
    """Members that disagree on what an action does, and are paid for going far."""

    members = 2

    def member(self, index):
        return Gains(1.0 + index)

    def step(self, key, state, action):
        return state + self.noise * action, state + self.noise * action, 2 * action[0]


def test_a_penalty_works_for_any_model_with_members_and_is_refused_for_any_other():
    def action(penalty):
        return first_action(MPC(Simulation(Gains(), penalty=penalty), LOW, HIGH, 1, CAREFUL), 0.0)

    # The reward is 2a, less the penalty times the members' deviation of |a| / 2.
    assert action(3.0) == pytest.approx(1, abs=0.02)
    assert action(5.0) == pytest.approx(0, abs=0.02)
    with pytest.raises(InputError, match="`penalty` needs members"):
        Simulation(Walker(), penalty=1.0)
    assert Simulation(Walker(), penalty=0.0).penalty is None
