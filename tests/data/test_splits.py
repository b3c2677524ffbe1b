import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmrl_jax.data import Schema, Steps, load_series, load_trajectories, split_trajectories
from fmrl_jax.data.splits import cross_validation_folds
from fmrl_jax.errors import InputError


def numbered(lengths):
    """Episodes whose observation is the row's number."""
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    return load_trajectories({"x": np.arange(len(episodes)), "episode": episodes})


def rows(*parts):
    return [int(row) for part in parts for row in part.observations[:, 0]]


@pytest.mark.parametrize(
    ("count", "test", "expected"),
    [(50, True, [36, 4, 10]), (10, True, [7, 1, 2]), (5, True, [3, 1, 1]), (50, False, [44, 6])],
)
def test_shares_by_episode(count, test, expected):
    split = split_trajectories(numbered([4] * count), test=test)
    parts = filter(None, (split.train, split.validation, split.test))
    assert (split.by, [part.num_episodes for part in parts]) == ("episode", expected)


def test_the_seed_chooses_the_episodes():
    data = numbered([3] * 20)
    first, again, other = (rows(split_trajectories(data, seed=seed).test) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(("min_steps", "start"), [(1, 70), (7, 65), (50, 60)])
def test_shares_by_time(min_steps, start):
    split = split_trajectories(numbered([100, 100]), min_steps=min_steps)
    assert rows(split.train) == [*range(start), *range(100, 100 + start)]
    assert rows(split.validation) == [*range(start, 80), *range(100 + start, 180)]
    assert rows(split.test) == [*range(80, 100), *range(180, 200)]


def test_one_dominant_episode_is_split_by_time():
    assert split_trajectories(numbered([100, 5, 5, 5, 5])).by == "time"


def test_only_the_true_end_stays_terminal():
    data = load_trajectories({"observations": np.arange(20), "terminals": np.arange(20) == 19})
    split = split_trajectories(data)
    assert (split.train.terminated.tolist(), split.test.terminated.tolist()) == ([False], [True])


@given(st.lists(st.integers(20, 40), min_size=1, max_size=9), st.integers(0, 9), st.integers(2, 3))
def test_parts_and_folds_share_no_row(lengths, seed, folds):
    split = split_trajectories(numbered(lengths), seed=seed)
    assert sorted(rows(split.train, split.validation, split.test)) == list(range(sum(lengths)))
    pairs = cross_validation_folds(split, folds)
    assert len(pairs) == folds
    held = rows(*(validation for _, validation in pairs))
    assert len(held) == len(set(held))
    pool = set(rows(split.train, split.validation))
    # A block's edge can leave one row of a segment alone, in no transition.
    assert set(held) <= pool
    assert len(pool) - len(held) <= (split.by == "time") * (folds - 1)
    for train, validation in pairs:
        assert set(rows(train)) <= pool - set(rows(validation))
        within = np.delete(np.diff(rows(train)), train.bounds[1:-1] - 1)
        assert (within == 1).all()


def test_refusals():
    assert split_trajectories(numbered([10])).validation.num_transitions == 1
    with pytest.raises(InputError, match=r"has 9 rows.*10 rows"):
        split_trajectories(numbered([9]))
    split = split_trajectories(numbered([3] * 5))
    for folds, message in ((1, "2 folds or more"), (5, "only 4 episodes")):
        with pytest.raises(InputError, match=message):
            cross_validation_folds(split, folds)


def test_data_sets_print_their_sizes_and_not_their_numbers():
    columns = {f"x{index}": np.arange(500.0) for index in range(8)}
    data = load_trajectories(columns)
    assert repr(data) == (
        "<Trajectories: 1 episode(s), 499 transition(s); "
        "observations x0, x1, x2, x3, x4, x5 and 2 more; actions none>"
    )
    assert len(repr(split_trajectories(data))) < 400
    assert len(repr(Steps.from_trajectories(data))) < 300
    assert repr(load_series({"x": np.arange(500.0)})) == "<Series: 500 row(s) of x>"


def test_lists_serve_in_a_schema():
    assert {Schema(observations=["x"], angles=["x"])} == {
        Schema(observations=("x",), angles=("x",))
    }
