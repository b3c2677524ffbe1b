import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fmrl_jax import InputError
from fmrl_jax.dynamics import ModelEnv, sensitivity, task_sensitivity
from fmrl_jax.envs import make_env

KEY = jax.random.key(0)
MATRIX = np.array([[0.9, 0.0], [-0.2, 1.0], [0.0, 0.5]])


class NoisyLinear:
    def start(self, key, observations, actions=None):
        return observations[-1]

    def step(self, key, state, action):
        state = jnp.concatenate([state, action]) @ MATRIX + jax.random.normal(key, (2,))
        return state, state, None


def test_a_linear_model_gives_its_matrix_in_spite_of_its_noise():
    rows = np.random.default_rng(0).normal(size=(50, 3)) * [1, 10, 3]
    found = sensitivity(NoisyLinear(), KEY, rows[:, :2], rows[:, 2:])
    np.testing.assert_allclose(found, 0.1 * rows.std(axis=0)[:, None] * np.abs(MATRIX), atol=1e-5)
    assert sensitivity(NoisyLinear(), KEY, rows[:, :2], rows[:, 2:].astype(int)).shape == (2, 2)
    with pytest.raises(InputError, match="rows"):
        sensitivity(NoisyLinear(), KEY, rows[:, :2], rows[1:, 2:])
    with pytest.raises(InputError, match="Subtract that level"):
        sensitivity(NoisyLinear(), KEY, 1e6 + rows[:, :2], rows[:, 2:])
    with pytest.raises(InputError, match="start and step"):
        sensitivity(object(), KEY, rows[:, :2])


def test_the_pendulum_s_torque_moves_its_speed_as_its_equation_says():
    found = task_sensitivity(make_env("pendulum"), KEY, steps=400)
    deviation = 4 / np.sqrt(12)  # of a uniform torque from -2 to 2
    assert found[3, 2] == pytest.approx(0.05 * 3 * 0.1 * deviation, rel=0.1)
    assert found[3, :2].max() < 0.06 * found[3, 2]
    assert found[2].argmax() == 2


@pytest.mark.slow
def test_a_cart_s_place_changes_only_its_place():
    found = np.asarray(task_sensitivity(make_env("cartpole-swingup", physics="mujoco"), KEY))
    assert found[0, 0] > 1000 * found[0, 1:].max()
    assert found[5, 3:].min() > 50 * found[5, :3].max()


def test_a_task_whose_state_cannot_be_set_is_refused():
    with pytest.raises(InputError, match="fit a model"):
        task_sensitivity(ModelEnv(NoisyLinear(), np.zeros((1, 1, 2))), KEY)
