"""Long tables: two series are never joined end to end in silence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmrl_jax import InputError
from fmrl_jax.data import load_series, load_trajectories
from fmrl_jax.data.queries import read_query
from fmrl_jax.data.series_windows import split_series

ROWS = np.arange(40)
WAVE = np.sin(ROWS)
STORES = np.repeat(["north", "south"], 20)


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(2, 9)), min_size=1, max_size=4), st.randoms()
)
def test_the_usual_long_table_is_read_in_any_order_of_rows(spans, random):
    rows = [(f"s{k}", t, 100 * k + t) for k, (a, n) in enumerate(spans) for t in range(a, a + n)]
    random.shuffle(rows)
    names, days, values = map(np.array, zip(*rows, strict=True))
    dates = (np.datetime64("2024-01-01") + np.asarray(days, "timedelta64[D]")).astype(str)
    series = load_series({"unique_id": names, "ds": dates, "y": values})
    assert (series.schema.observations, series.schema.episode) == (("y",), "unique_id")
    assert series.ids == tuple(dict.fromkeys(names))
    for name, part in zip(series.ids, series.parts(), strict=True):
        first, count = spans[k := int(name[1:])]
        assert part.values[:, 0].tolist() == [100 * k + t for t in range(first, first + count)]
        assert part.reach.tolist() == list(range(1, count + 1))


@pytest.mark.parametrize(
    ("table", "flags"),
    [
        ({"time": ROWS, "store": STORES, "x": WAVE}, {"id": "Store"}),
        ({"time": ROWS, "kind": ROWS // 20, "x": WAVE}, {"id": "kind"}),
        ({"time": ROWS, "unique_id": ROWS // 20, "x": WAVE}, {}),
        ({"time": ROWS, "store": STORES, "x": WAVE + 50 * (ROWS >= 20)}, {}),
        ({"store": STORES, "x": WAVE + 50 * (ROWS >= 20)}, {}),
        ({"time": ROWS - 15 * (ROWS >= 20), "machine_id": ROWS // 20, "x": WAVE}, {}),
        ({"time": ROWS // 2, "site": np.tile(["a", "b"], 20), "x": WAVE}, {}),
        ({"time": ROWS, "site": np.where(ROWS % 20, "", STORES), "x": WAVE}, {"id": "site"}),
    ],
)
def test_every_reader_keeps_two_series_apart(table, flags):
    series, data = load_series(table, **flags), load_trajectories(table, **flags)
    assert series.limits.tolist() == data.bounds.tolist() == [0, 20, 40]
    assert series.schema.observations == data.schema.observations == ("x",)
    np.testing.assert_array_equal(series.values, data.observations)
    query = read_query(table, data.schema, **flags)
    np.testing.assert_array_equal(query.observations, data.observations[20:])


def test_a_column_that_may_name_series_is_named_in_a_warning():
    table = {"time": ROWS, "phase": STORES, "weekday": np.resize(list("abcdefg"), 40), "x": WAVE}
    (warning,) = load_series(table).warnings
    assert "`id='phase'`" in warning
    assert warning in load_trajectories(table).notes
    assert load_trajectories(table).num_episodes == 1
    jumping = load_series(table | {"x": WAVE + 50 * (ROWS >= 20)}, id="none")
    assert (jumping.ids, jumping.warnings) == ((), ())
    marked = load_trajectories(table | {"episode": ROWS // 10})
    assert not any("id=" in note for note in marked.notes)


def test_each_series_has_its_own_episodes():
    table = {
        "rig": np.tile(["a", "b"], 20),
        "episode": ROWS // 20,
        "time": ROWS // 2 % 10,
        "x": ROWS,
    }
    data = load_trajectories(table, id="rig")
    assert data.observations[data.bounds[:-1], 0].tolist() == [0, 20, 1, 21]
    assert data.num_transitions == 36


def test_series_at_different_rates_keep_their_own_steps():
    table = {"unique_id": ROWS >= 25, "time": np.where(ROWS < 25, ROWS, 6 * ROWS), "x": WAVE}
    series = load_series(table)
    assert series.reach[[24, 39]].tolist() == [25, 15]
    assert "different time steps" in " ".join(series.notes)


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        ({"x": WAVE}, {"id": "shop"}, "no column 'shop'"),
        ({"time": ROWS, "x": WAVE}, {"id": "time", "time": "time"}, "named twice"),
        ({"site": np.where(ROWS, "a", ""), "x": WAVE}, {"id": "site"}, "index 0.*has no name"),
        ({"time": ROWS // 2, "kind": ROWS % 2, "x": WAVE}, {}, "time repeats.*`id`"),
    ],
)
@pytest.mark.parametrize("load", [load_series, load_trajectories])
def test_refusals(load, table, flags, message):
    with pytest.raises(InputError, match=message):
        load(table, **flags)


def test_each_series_is_split_by_itself_and_no_fold_trains_on_its_own_rows():
    names = np.repeat(["a", "b", "c"], [200, 100, 6])
    series = load_series({"unique_id": names, "y": np.sin(np.arange(306))})
    split = split_series(series, "x", (0.7, 0.1, 0.2), 4, 512, True, extend=True)
    assert split.spans.tolist() == [[0, 140, 160, 200], [200, 269, 280, 300], [300, 304, 305, 306]]
    assert (split.context, split.least) == (512, 34)
    assert split.windows("test").tolist() == [*range(160, 197), *range(280, 297)]
    assert split.folds()[1].tolist() == [*range(120, 137), *range(258, 266)]
    training = split.windows("training")
    assert training[split.trains_on(1, training)].tolist() == [*range(34, 117), *range(234, 255)]
