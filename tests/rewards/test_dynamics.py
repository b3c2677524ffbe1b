import jax
import numpy as np
import pytest

from fmrl_jax.data import load_trajectories, split_trajectories
from fmrl_jax.dynamics import TrainingData
from fmrl_jax.rewards.dynamics import RewardEnsembleLearner
from fmrl_jax.runs import Run, train

NOISE = np.array([0.1, 0.4])
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data():
    random, rows = np.random.default_rng(0), [np.zeros(2)]
    for action in (actions := random.normal(size=(6000, 1)))[:-1]:
        rows.append(0.5 * rows[-1] + action + NOISE * random.normal(size=2))
    columns = {"a": np.array(rows)[:, 0], "b": np.array(rows)[:, 1], "u": actions[:, 0]}
    split = split_trajectories(load_trajectories(columns, actions=["u"]), seed=0)
    return TrainingData.from_trajectories(split.train, split.validation, context=1, horizon=2)


@pytest.mark.long
@pytest.mark.parametrize(
    ("method", "horizon"), [("identity", 1), ("heuristic", 2), ("implicit", 2)]
)
def test_a_learned_reward_gives_the_model_the_system_s_own_noise(data, method, horizon):
    learner = RewardEnsembleLearner(
        method=method, members=1, hidden=(16,), batch_size=128, loss_horizon=horizon
    )
    run = Run(0, {"decay_steps": 2000.0, "entropy": 0.5})
    training = train(learner, data, [run], steps=2000, log_every=2000, devices=jax.devices()[:1])
    found = training.models[0].uncertainty(np.zeros((1, 2)), np.zeros((1, 1)), horizon=1)
    # The identity's variance is λ/2 in standard units, whatever the data.
    expected = 0.5 * data.coordinates.observations.scale if method == "identity" else NOISE
    np.testing.assert_allclose(np.sqrt(found.aleatoric[0]), expected, rtol=0.2)
