import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmrl_jax.data import load_trajectories
from fmrl_jax.data.segments import align, first_episodes
from fmrl_jax.errors import InputError

NAN = np.nan


def segments(data):
    return [part.tolist() for part in np.split(data.observations[:, 0], data.bounds[1:-1])]


@pytest.mark.parametrize(
    ("columns", "expected", "episodes", "dropped"),
    [
        ({"episode": list("aaabbb")}, [[0, 1, 2], [3, 4, 5]], [0, 1], 0),
        ({"episode": [7, 3, 7, 3, 7, 3]}, [[0, 2, 4], [1, 3, 5]], [0, 1], 0),
        ({"episode": [0, 0, 1, 1, 0, 0]}, [[0, 1], [2, 3], [4, 5]], [0, 1, 2], 0),
        ({"episode": 2**60 + np.array([0, 0, 0, 1, 1, 1])}, [[0, 1, 2], [3, 4, 5]], [0, 1], 0),
        ({"episode": [0, NAN, NAN, 1, NAN, 2]}, [[0, 1, 2], [3, 4]], [0, 1], 1),
        ({"episode_start": [1, 0, 1, 0, 0, 0]}, [[0, 1], [2, 3, 4, 5]], [0, 1], 0),
        ({"done": [0, 1, 0, 0, 0, 0]}, [[0, 1], [2, 3, 4, 5]], [0, 1], 0),
        ({"time": [0, 1, 2, 4, 5, 6.8]}, [[0, 1, 2], [3, 4, 5]], [0, 0], 0),
        ({"time": [0, 1, 2, 0, 1, 2]}, [[0, 1, 2], [3, 4, 5]], [0, 1], 0),
        ({"time": [5, 4, 3, 2, 1, 0]}, [[5, 4, 3, 2, 1, 0]], [0], 0),
        ({"time": [0, 1, NAN, 3, 4, 5]}, [[0, 1], [3, 4, 5]], [0, 0], 1),
        ({"time": [0, 1, 1, 2, 3, 4], "x": [0, 1, 1, 2, 3, 4]}, [[0, 1, 2, 3, 4]], [0], 1),
        ({"y": [0, 0, np.inf, 0, 0, 0]}, [[0, 1], [3, 4, 5]], [0, 0], 1),
        ({"action": [1, 1, NAN, 1, 1, NAN]}, [[0, 1, 2], [3, 4, 5]], [0, 0], 0),
        ({"reward": [NAN, 1, 1, 1, 1, NAN]}, [[1, 2, 3, 4, 5]], [0], 1),
    ],
)
def test_where_rows_are_cut(columns, expected, episodes, dropped):
    data = load_trajectories({"x": np.arange(6), **columns}, holes="cut")
    assert (segments(data), data.episodes.tolist()) == (expected, episodes)
    assert data.dropped_rows == dropped


def test_a_tables_terminal_flag_may_stand_on_either_of_the_last_rows():
    flags = [0, 1, 0, 0, 0, 1, 0, 0, 0]
    data = load_trajectories({"x": range(9), "episode": np.arange(9) // 3, "terminated": flags})
    assert (data.terminated.tolist(), data.num_transitions) == ([True, True, False], 6)


def test_a_clock_that_stalls_once_cuts():
    data = load_trajectories({"time": [0, 1, 2, 2, *range(3, 11)], "x": range(12)})
    assert data.bounds.tolist() == [0, 3, 12]
    assert "index 3" in data.notes[-1]


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), max_size=30))
def test_exactly_the_whole_transitions_are_kept(flags):
    seen, acted, opens = np.array([(True, True, True), (True, True, False), *flags]).T
    rows = np.arange(len(seen))
    data = load_trajectories(
        {
            "x": np.where(seen, rows, NAN),
            "action": np.where(acted, rows + 100, NAN),
            "episode_start": opens,
        },
        holes="cut",
    )
    whole = [t for t in rows[:-1] if seen[t] and acted[t] and seen[t + 1] and not opens[t + 1]]
    assert [row for part in segments(data) for row in part[:-1]] == whole
    assert data.actions[data.actions != 0].tolist() == [t + 100 for t in whole]
    assert data.dropped_rows + len(data.observations) == len(rows)


def test_resampling_interpolates_holds_and_sums_within_segments():
    times = np.array([0, 1, 2, 3, 4, 10, 11, 12.5])
    table = {"time": times, "x": 2 * times, "action": np.arange(8), "reward": np.ones(8)}
    data = load_trajectories(table, dt=2)
    assert segments(data) == [[0, 4, 8], [20, 24]]
    assert data.actions[:, 0].tolist() == [0, 2, 0, 5, 0]
    np.testing.assert_allclose(data.rewards, [2, 2, 0, 1 + 1 / 1.5, 0])
    assert (data.schema.dt, data.num_episodes) == (2, 1)


def test_resampling_to_the_same_step_changes_nothing():
    table = {"time": np.arange(50) * 0.1 + 7, "x": np.arange(50) ** 2, "action": np.arange(50)}
    resampled, plain = load_trajectories(table, dt=0.1), load_trajectories(table)
    np.testing.assert_array_equal(resampled.observations, plain.observations)
    np.testing.assert_array_equal(resampled.actions, plain.actions)


@pytest.mark.parametrize("low", [-np.pi, 0])
def test_resampled_angles_cross_the_wrap(low):
    def angle(times):
        return (0.9 * times + 0.1 - low) % (2 * np.pi) + low

    times = np.arange(20.0)
    data = load_trajectories({"t": times, "a": angle(times)}, angles=["a"], dt=0.25)
    np.testing.assert_allclose(data.observations[:, 0], angle(np.arange(77) / 4))


def test_sources_are_joined_by_column_name():
    first = {"x": [1, 2], "y": [3, 4], "action": [0, 1]}
    data = load_trajectories([first, {"Y": [7, 8], "ACTION": [2, 0], "X": [5, 6]}], discrete=True)
    assert data.observations.tolist() == [[1, 3], [2, 4], [5, 7], [6, 8]]
    assert (data.episodes.tolist(), data.schema.num_actions) == ([0, 1], 3)
    assert first_episodes(data, 1).observations.tolist() == [[1, 3], [2, 4]]


def test_align_orders_and_spells_as_the_schema():
    schema = load_trajectories({"t": [0, 1], "x": [1, 2], "y": [3, 4]}).schema
    other = load_trajectories({"t": [0, 1.05], "Y": [7, 8], "X": [5, 6], "reward": [1, 1]})
    aligned = align(other, schema)
    assert aligned.observations.tolist() == [[5, 7], [6, 8]]
    assert (aligned.schema, aligned.rewards) == (schema, None)


TABLE = {"t": [0, 1, 2], "x": [1, 2, 3]}


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ({"t": [0, 2, 1.5, 3], "x": range(4)}, {}, "index 2, column 't'.*backwards"),
        ({"t": [0, 0, 1, 1], "x": range(4)}, {}, "index 1, column 't'.*repeats"),
        ({"x": [1, 2, 3]}, {"time_unit": "ms"}, "no clock"),
        (TABLE, {"dt": 0}, "positive"),
        (TABLE, {"dt": NAN}, "positive"),
        (TABLE, {"dt": 5}, "shorter `dt`"),
        (TABLE, {"dt": 1e-12}, "limit is 100,000,000"),
        (TABLE, {"discrete": True}, "one column"),
        (TABLE | {"episode": [0, 1, 2]}, {}, "episode of its own"),
        (TABLE | {"episode_start": [1, 0, 2]}, {}, "neither 0 nor 1"),
        ([TABLE, {"t": [0, 1], "y": [1, 2]}], {}, "Source 2 has the observations y.*has x"),
        ([TABLE, {"t": [0, 2], "x": [1, 2]}], {}, "Source 2 has a time step of 2 s"),
        ([TABLE, TABLE | {"reward": [1, 1, 1]}], {}, "Source 1 has no rewards"),
        ([], {}, "No data"),
        ({}, {}, "empty"),
        ({"x": [1, 2], "y": [1]}, {}, "'y' has shape"),
        (np.zeros((3, 2)), {}, "Give a path"),
        ("no/such.csv", {}, "does not exist"),
    ],
)
def test_refusals(source, flags, message):
    with pytest.raises(InputError, match=message):
        load_trajectories(source, **flags)
