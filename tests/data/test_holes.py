"""Empty cells in trajectories, and sensors at different rates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmrl_jax import InputError
from fmrl_jax.data import Steps, load_trajectories, split_trajectories
from fmrl_jax.data.segments import align, concatenate, digest

NAN = np.nan


def without(values, rows):
    values = np.array(values, float)
    values[rows] = NAN
    return values


def test_a_short_run_is_masked_and_held_and_a_long_run_or_a_missing_action_cuts():
    rows = np.arange(100)
    table = {
        "x": without(rows, [0, 5, *range(20, 30), *range(50, 61), 99]),
        "y": -rows,
        "action": without(rows, [80]),
    }
    data = load_trajectories(table)
    kept = -data.observations[:, 1].astype(int)
    assert [part[[0, -1]].tolist() for part in np.split(kept, data.bounds[1:-1])] == [
        [1, 49],
        [61, 80],
        [81, 99],
    ]
    masked = ~data.observed[:, 0]
    assert kept[masked].tolist() == [5, *range(20, 30), 99]
    assert data.observations[masked, 0].tolist() == [4, *[19] * 10, 98]
    assert (data.observed[:, 1].all(), data.dropped_rows) == (True, 12)
    assert any("12 missing value(s) of The data (in x) are masked" in x for x in data.notes)


def test_no_value_is_held_across_an_episode_s_end_or_a_gap():
    table = {
        "episode": [0, 0, 0, 1, 1, 1, 1, 1, 1],
        "time": [0, 1, 2, 0, 1, 2, 9, 10, 11],
        "x": [1, 2, 3, NAN, 5, 6, NAN, 8, 9],
    }
    data = load_trajectories(table)
    assert (data.observations[:, 0].tolist(), data.observed) == ([1, 2, 3, 5, 6, 8, 9], None)
    assert digest(data) == digest(load_trajectories(table, holes="cut"))
    with pytest.raises(InputError, match="`holes` is 'fill'"):
        load_trajectories(table, holes="fill")


def test_the_mask_goes_with_its_cells_through_splits_and_other_orders():
    rows = np.arange(1.0, 101)
    data = load_trajectories({"x": without(rows, slice(3, None, 7)), "y": rows})
    whole = load_trajectories({"y": rows, "x": rows})
    split = split_trajectories(concatenate([whole, align(data, whole.schema)]))
    for part in (split.train, split.validation, split.test):
        y, x = part.observations.T
        np.testing.assert_array_equal(part.observed, np.column_stack([y > 0, x == y]))
    assert digest(data) != digest(load_trajectories({"x": data.observations[:, 0], "y": rows}))


@given(st.lists(st.booleans(), min_size=3, max_size=9), st.integers(1, 5), st.integers(1, 3))
def test_a_context_is_filled_from_its_own_past(inner, history, horizon):
    seen = np.array([True, *inner, True])
    rows = np.arange(len(seen))
    steps = Steps.from_trajectories(load_trajectories({"x": without(rows**2, ~seen), "y": rows}))
    windows = steps.window(rows[:-1], history, horizon)
    for now in rows[:-1]:
        known = rows[seen & (rows <= now)]
        shown = np.maximum(np.arange(now + 1 - history, now + 1), 0)
        np.testing.assert_allclose(windows.context[now, :, 0], np.interp(shown, known, known**2))
        if steps.observed is not None:
            ahead = seen[now + 1 :][:horizon]
            assert windows.observed[now, : len(ahead), 0].tolist() == ahead.tolist()


def test_an_angle_is_filled_the_short_way_round():
    data = load_trajectories({"a": [3.0, NAN, -3.0, -2.9], "y": range(4)}, angles=["a"])
    window = Steps.from_trajectories(data).window(np.array(2), 3, 1)
    assert abs(window.context[1, 0]) == pytest.approx(np.pi)


def test_training_starts_at_complete_rows_and_counts_a_slow_sensor_from_its_readings():
    rows = np.arange(60)
    table = {"x": without(rows, [7, 8]), "slow": without(rows, rows % 4 > 0)}
    steps = Steps.from_trajectories(load_trajectories(table))
    windows = steps.training_window(np.array([4, 5, 7]), 1, 4)
    assert windows.context[:, 0, 0].tolist() == [4, 5, 9]
    assert windows.observed[..., 1].tolist() == [[0, 0, 0, 1], [0] * 4, [0] * 4]
    assert not {7, 8} & set(steps.whole_starts(1, 4, 99))


def test_a_slow_sensor_and_a_slow_action_are_held_with_a_note():
    rows = np.arange(200)
    slow, action = without(rows, rows % 25 > 0), without(rows, rows % 10 > 0)
    data = load_trajectories({"time": rows / 10, "x": rows, "slow": slow, "action": action})
    assert (data.bounds.tolist(), data.schema.dt) == ([0, 200], 0.1)
    np.testing.assert_array_equal(data.observations[:, 1], rows // 25 * 25)
    np.testing.assert_array_equal(data.actions[:-1, 0], rows[:-1] // 10 * 10)
    assert "slow every 25 rows" in data.notes[-1]
    assert "logs action at a slower rate" in data.notes[-2]

    # On the slow sensor's step, each tick has a reading of it, though they miss each other.
    slow = without(rows, (rows % 25 != 3) & (rows > 0))
    coarse = load_trajectories({"time": rows, "x": rows, "slow": slow}, dt=25)
    assert (coarse.observations[:3].tolist(), coarse.observed) == (
        [[0, 0], [25, 3], [50, 28]],
        None,
    )


@pytest.mark.parametrize("lag", [0.003, 0.008])
def test_sensors_that_log_rows_of_their_own_are_put_on_the_fastest_one_s_clock(lag):
    ticks = np.arange(60)
    logs = {
        "x": (np.delete(ticks, 31) / 100, np.delete(ticks, 31)),
        "slow": (ticks[:-5:5] / 100 + lag, 100 + ticks[:-5:5]),
        "action": (ticks / 100 + 0.002, 10 * ticks),
    }
    times = np.concatenate([times for times, _ in logs.values()])
    order, table = np.argsort(times), {}
    for name, (own, values) in logs.items():
        table[name] = np.full(len(times), NAN)
        table[name][np.isin(times, own)] = values
    data = load_trajectories({k: v[order] for k, v in (table | {"time": times}).items()})
    assert (data.bounds.tolist(), data.schema.dt) == ([0, 59], 0.01)
    assert "aligned to the clock of x" in " ".join(data.notes)
    # The first row comes before the slow sensor's first reading.
    x, slow = data.observations.T
    np.testing.assert_array_equal(x, np.where(ticks == 31, 30, ticks)[1:])
    np.testing.assert_array_equal(slow, 100 + np.minimum(ticks[:-1] // 5 * 5, 50))
    np.testing.assert_allclose(data.actions[:-1, 0], 10 * ticks[1:-1] - 2)


def test_actions_and_rewards_that_are_faster_than_all_sensors_are_averaged_and_summed():
    rows = np.arange(81)
    action = np.random.default_rng(0).normal(size=81)
    data = load_trajectories({"x": without(rows, rows % 8 > 0), "action": action, "reward": rows})
    assert (data.observations[:, 0].tolist(), data.observed) == (list(range(0, 81, 8)), None)
    np.testing.assert_allclose(data.actions[:-1, 0], action[:-1].reshape(10, 8).mean(axis=1))
    np.testing.assert_allclose(data.rewards[:-1], rows[:-1].reshape(10, 8).sum(axis=1))
