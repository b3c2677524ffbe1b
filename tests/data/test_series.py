import numpy as np
import pytest

from fmrl_jax import InputError
from fmrl_jax.data import load_series
from fmrl_jax.data.files.calendars import times_after
from fmrl_jax.data.series_windows import split_series

DAYS = np.datetime64("2024-01-10") + np.arange(40)
X = np.round(np.sin(np.arange(40)), 3)


def written(tmp_path, lines):
    (tmp_path / "series.csv").write_text("\n".join(lines) + "\n")
    return tmp_path / "series.csv"


@pytest.mark.parametrize(
    ("header", "spelling", "order"),
    [
        ("date,x", "%Y-%m-%d", slice(None)),
        ("Sales\n\nDATE,x", "%Y/%m/%d 0:00", slice(None, None, -1)),
        ("Day of sale,x", "%d.%m.%Y", np.random.default_rng(0).permutation(40)),
        ("date,x", "%Y%m%d", np.sort(np.append(np.arange(40), 7))),
    ],
)
def test_spellings_and_orders_give_the_same_series(tmp_path, header, spelling, order):
    rows = np.array([f"{day.item():{spelling}},{x}" for day, x in zip(DAYS, X, strict=True)])
    series = load_series(written(tmp_path, [header, *rows[order]]))
    np.testing.assert_array_equal(series.values[:, 0], X)
    np.testing.assert_array_equal(series.times, DAYS)
    assert series.unbroken[-1] == 40


def test_a_first_column_that_counts_is_the_clock():
    series = load_series({"year": np.arange(1990, 2030), "x": X})
    assert (series.schema.time, series.schema.observations) == ("year", ("x",))
    dated = load_series({"id": np.arange(40), "day": DAYS[::-1].astype(str), "x": X[::-1]})
    assert dated.schema.time == "day"
    np.testing.assert_array_equal(dated.values[:, -1], X)


def test_amounts_with_units_are_refused_and_words_are_left_out():
    assert load_series({"x": X, "site": ["A1"] * 40}).schema.observations == ("x",)
    with pytest.raises(InputError, match="'4 kW' is not a number"):
        load_series({"x": X, "load": ["4 kW"] * 40})


def test_a_marker_is_warned_of_until_it_is_named():
    columns = {"x": np.where(np.arange(40) == 9, -9999, X), "share": 99 - np.arange(40) ** 2 % 7}
    (warning,) = load_series(columns).warnings
    assert "`missing=-9999`" in warning
    series = load_series(columns, missing=[-9999])
    assert not series.warnings
    assert series.unbroken[8:12].tolist() == [9, 0, 1, 2]


def test_no_window_crosses_a_gap_or_reaches_into_a_later_part():
    times = np.arange(200.0) + 5 * (np.arange(200) >= 50)
    columns = {"time": times, "x": np.sin(times)}
    split = split_series(load_series(columns), "x", (0.7, 0.1, 0.2), 4, 10, False)
    assert split.windows("training").tolist() == [*range(10, 47), *range(60, 137)]
    assert split.windows("validation").tolist() == list(range(140, 157))
    assert split.windows("test").tolist() == list(range(160, 197))
    assert load_series(columns, gaps="ignore").unbroken[-1] == 200


def test_a_short_series_is_told_what_fits():
    series = load_series({"x": np.sin(np.arange(200))})
    with pytest.raises(InputError, match="`context=129` or less"):
        split_series(series, "x", (0.7, 0.1, 0.2), 4, 512, False)
    with pytest.raises(InputError, match="`horizon=13` or less"):
        split_series(series, "x", (0.7, 0.1, 0.2), 30, 20, False)
    assert split_series(series, "x", (0.7, 0.1, 0.2), 4, 129, False).fits
    assert split_series(series, "x", (0.7, 0.1, 0.2), 4, 512, True).context == 70


@pytest.mark.parametrize(
    "split", [(0.7, 0.3, 0.2), (70, 10, 20), (150, 40, 40), (100, 0.1, 20), (0, 9, 9)]
)
def test_a_split_that_cannot_be_meant_is_refused(split):
    with pytest.raises(InputError, match="`split` is"):
        split_series(load_series({"x": np.sin(np.arange(200))}), "x", split, 2, 4, False)


@pytest.mark.parametrize(
    ("known", "following"),
    [
        (["2023-11-01", "2023-12-01", "2024-01-01"], ["2024-02-01", "2024-03-01"]),
        (["2023-03-31", "2023-06-30", "2023-09-30"], ["2023-12-31", "2024-03-31"]),
        ([f"2024-01-{day:02}" for day in (4, 5, 8, 9, 10, 11)], ["2024-01-12", "2024-01-15"]),
        (["2024-01-01T22:00", "2024-01-01T23:00"], ["2024-01-02T00:00", "2024-01-02T01:00"]),
    ],
)
def test_a_clock_goes_on_by_its_calendar(known, following):
    found = times_after(np.array(known, "datetime64[ns]"), 2)
    np.testing.assert_array_equal(found, np.array(following, "datetime64[ns]"))
