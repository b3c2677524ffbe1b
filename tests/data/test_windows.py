import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fmrl_jax import Transition
from fmrl_jax.data import Steps, load_trajectories


def numbered(lengths):
    """Row t of episode e holds 100 e + t, and its action is the negative of that."""
    values = np.concatenate([100 * e + np.arange(n + 1) for e, n in enumerate(lengths)])
    table = {"episode": values // 100, "x": values, "action": -values}
    return Steps.from_trajectories(load_trajectories(table))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(1, 5), st.integers(1, 5))
def test_a_window_holds_its_own_episode_in_order(lengths, history, horizon):
    steps = numbered(lengths)
    windows = steps.window(np.arange(sum(lengths)), history, horizon)
    latest = steps.observations[:, :1]
    episode, row = np.divmod(latest.astype(int), 100)
    back, ahead = np.arange(1 - history, 1), np.arange(1, horizon + 1)

    np.testing.assert_array_equal(windows.context_mask, row + back >= 0)
    np.testing.assert_array_equal(windows.mask, row + ahead <= np.take(lengths, episode))
    np.testing.assert_array_equal(windows.context[..., 0], np.maximum(latest + back, 100 * episode))
    assert (windows.targets[..., 0] == latest + ahead)[windows.mask].all()
    assert (windows.actions[:, history - 1 :, 0] == 1 - latest - ahead)[windows.mask].all()
    assert (windows.targets[..., 0] // 100 == episode).all()

    whole = windows.mask.all(axis=1) & windows.context_mask.all(axis=1)
    np.testing.assert_array_equal(steps.whole_starts(history, horizon, 99), np.flatnonzero(whole))


def test_rollouts_are_cut_at_resets_and_between_environments():
    ended = jnp.array([[0, 1, 0, 0], [0, 0, 1, 0]], bool)
    values = jnp.zeros((2, 4, 1))
    transitions = Transition(values, values, values[..., 0], values, ended, ended & False)
    steps = jax.jit(Steps.from_transitions)(transitions)
    assert steps.first.tolist() == [0, 0, 2, 2, 4, 4, 4, 7]
    assert steps.last.tolist() == [1, 1, 3, 3, 6, 6, 6, 7]
