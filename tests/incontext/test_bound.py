import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fmrl_jax.incontext import return_bound

DISCOUNT, STEPS = 0.8, 120


def exact_gap(real, model, rewards, context, probability, length):
    """The true return less the multi-branch one, and the model's error, for a Markov chain.

    A step's reward is the mean over the branches that are alive, or the true one if none is.
    """
    states = [np.eye(len(real))[0] @ np.linalg.matrix_power(real, step) for step in range(STEPS)]
    gap = 0.0
    for step in range(context, STEPS):
        ages = range(1, min(length, step - context) + 1)
        values = [states[step - age] @ np.linalg.matrix_power(model, age) @ rewards for age in ages]
        for alive in itertools.product((False, True), repeat=len(values)):
            if any(alive):
                chance = np.prod(np.where(alive, probability, 1 - probability))
                branched = np.mean(np.compress(alive, values))
                gap += DISCOUNT**step * chance * (states[step] @ rewards - branched)
    distances = np.abs(real - model).sum(axis=1) / 2
    return gap, max(state @ distances for state in states[context:])


def bound(rewards, error, context, probability, length):
    settings = {"context": context, "branch_probability": probability, "branch_length": length}
    return return_bound(rewards, error, discount=DISCOUNT, **settings)


@given(st.integers(0, 999), st.integers(0, 5), st.floats(0.01, 1), st.integers(1, 3))
def test_the_bound_holds_on_random_chains_with_negative_rewards(seed, context, probability, length):
    random = np.random.default_rng(seed)
    real, other = random.dirichlet(np.full(4, 0.3), (2, 4))
    rewards, scheme = -random.exponential(size=4), (context, probability, length)
    gap, error = exact_gap(real, 0.8 * real + 0.2 * other, rewards, *scheme)
    assert 0 < abs(gap) <= bound(rewards, error, *scheme)


def test_a_model_that_leaks_into_the_worst_state_meets_the_bound_but_for_one_discount():
    rewards, scheme = np.array([1.0, -1.0]), (2, 0.3, 1)
    gap, error = exact_gap(np.eye(2), np.array([[0.9, 0.1], [0, 1]]), rewards, *scheme)
    np.testing.assert_allclose(gap, DISCOUNT * bound(rewards, error, *scheme), rtol=1e-5)
