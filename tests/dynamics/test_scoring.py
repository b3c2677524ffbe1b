"""Calibration and scores of a model from outside."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import r2_score

from fmrl_jax import InputError
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import calibrate, score
from fmrl_jax.incontext import Persistence
from tests.systems import wheel

KEY, NOISE = jax.random.key(0), 0.5


def walk(seed):
    """A level of 100 that an action and a noise move."""
    random = np.random.default_rng(seed)
    actions = random.normal(size=(40, 50, 1))
    moves = actions + NOISE * random.normal(size=actions.shape)
    return {"observations": 100 + np.cumsum(moves, axis=1) - moves, "actions": actions}


# No pytree, and not even hashable.
MEAN = SimpleNamespace(
    start=lambda key, rows, actions: rows[-1], step=lambda key, x, u: (x + u, x + u, None)
)


def test_a_deterministic_model_gets_the_intervals_of_a_random_walk():
    validation, test = (load_trajectories(walk(seed)) for seed in (0, 1))
    model = calibrate(MEAN, KEY, validation, horizon=4, context=1)
    found = model.forecast(KEY, np.array([[100.0]]), np.ones((4, 1)), horizon=4, num_samples=4000)
    np.testing.assert_allclose(found.mean[:, 0], [101, 102, 103, 104], atol=1e-3)
    np.testing.assert_allclose(
        found.samples.std(axis=0)[:, 0], NOISE * np.sqrt([1, 2, 3, 4]), rtol=0.15
    )
    assert model.step(KEY, model.start(KEY, np.ones((1, 1))), np.ones(1))[1] == 2
    before, after = (score(x, KEY, test, horizon=4, context=1).metrics for x in (MEAN, model))
    assert before["coverage_90"] < 0.1
    assert after["coverage_90"] == pytest.approx(0.9, abs=0.04)
    assert after["r2_mean"] == pytest.approx(before["r2_mean"], abs=1e-4)


def test_any_world_model_is_scored_as_scikit_learn_would():
    rows = walk(0)["observations"][:10]
    found = score(
        Persistence(), KEY, load_trajectories({"observations": rows}), horizon=1, context=2
    )
    assert found.r2[0, 0] == pytest.approx(
        r2_score(rows[:, 2:].ravel(), rows[:, 1:-1].ravel()), abs=1e-4
    )


def test_a_model_sees_its_own_units_with_angles_wrapped_and_choices_as_indices():
    def step(key, state, action):
        angle = (state[0] + 0.3 * state[1] + np.pi) % (2 * np.pi) - np.pi
        state = jnp.stack([angle, state[1] + 0.05 * jnp.array([-1.0, 2.0, -1.0])[action[0]]])
        return state, state, None

    table = wheel()
    table["angle"] = np.roll(table["angle"].reshape(10, 60), 1, axis=1).ravel()
    later = {name: column.reshape(10, 60)[:, 1:].ravel() for name, column in table.items()}
    data = load_trajectories(later, angles=["angle"], discrete=True)
    exact = SimpleNamespace(start=MEAN.start, step=step)
    assert score(exact, KEY, data, horizon=10).metrics["mse"] < 1e-8


def test_bad_arguments_are_named():
    data = load_trajectories(walk(0))
    for arguments, sizes, phrase in (
        ((MEAN, KEY, data), {"horizon": 500}, "Lower `horizon`"),
        ((MEAN, KEY, data), {"context": 0}, "`context` is 0"),
        ((MEAN, KEY, walk(0)), {}, "load_trajectories"),
        ((object(), KEY, data), {}, "has no start or step"),
    ):
        with pytest.raises(InputError, match=phrase):
            calibrate(*arguments, **sizes)
