import numpy as np
import pandas as pd
import pytest

from fmrl_jax import InputError
from fmrl_jax.data import load_series, load_trajectories
from fmrl_jax.data.files.numeric_clocks import AS_RELEASED
from fmrl_jax.data.segments import digest

ROWS = 60
HOURS = pd.date_range("2024-03-11 20:00", periods=ROWS, freq="h")
SERIALS = ((HOURS - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")).to_numpy()
COUNT = np.arange(ROWS)


def load(**columns):
    return load_trajectories(columns | {"x": np.arange(len(next(iter(columns.values()))))})


def continued(times, name="date", steps=3):
    """The cells that follow a column of times, as forecast writes them."""
    series = load_series({name: np.array(times), "y": np.arange(len(times)) % 7})
    assert series.schema.observations == ("y",)
    later = series.clock.after(series.times, steps)
    return series.clock.cells(later, series.schema.dt)


@pytest.mark.parametrize(
    "columns",
    [
        *(
            {"time": HOURS.strftime(form)}
            for form in (
                "%Y-%m-%d %I:%M:%S %p",
                "%m/%d/%Y %I:%M %p",
                "%d/%m/%y %I%p",
                "%a, %d %b %Y %H:%M:%S +0000",
                "%B %d, %Y, %H:%M",
                "%d.%m.%Y %H:%M:%S,%f",
                "%H:%M",
                "%I:%M:%S %p",
            )
        ),
        {"time": [f"{hour}:00:00" for hour in COUNT]},
        {"time": HOURS.strftime("%Y%m%d%H%M").astype(int)},
        {"time": np.round(SERIALS, 5)},
        {"Date Time": HOURS.astype(str)},
        {"Date": HOURS.strftime("%d/%m/%Y"), "Time": HOURS.strftime("%H:%M")},
        {"Time": HOURS.strftime("%I:%M %p"), "by": ["Ann"] * ROWS, "date": HOURS.normalize()},
        {"Date": HOURS.strftime("%Y%m%d").astype(int), "Time": HOURS.strftime("%H:%M")},
        {"Time (h)": COUNT},
        {"t_min": 60 * COUNT},
        {"elapsed [ms]": 3.6e6 * COUNT},
        {"TimeUS": 3_600_000_000 * COUNT},
        {"hours": COUNT},
        *({"timestamp": HOURS.as_unit(unit).astype("int64")} for unit in ("s", "ms", "us", "ns")),
    ],
    ids=lambda columns: " ".join(f"{name}={cells[1]}" for name, cells in columns.items()),
)
def test_every_spelling_of_a_clock_gives_its_step(columns):
    for order in slice(None), slice(None, None, -1):
        table = {name: np.array(cells)[order] for name, cells in columns.items()}
        table["x"] = (COUNT % 7)[order]
        data, series = load_trajectories(table), load_series(table)
        assert (data.schema.dt, data.bounds.tolist()) == (3600, [0, ROWS])
        assert (series.schema.dt, series.unbroken[-1]) == (3600, ROWS)
        assert data.observations.tolist() == series.values.tolist() == (COUNT % 7)[:, None].tolist()


@pytest.mark.parametrize(
    ("name", "first", "flags", "step", "reason"),
    [
        ("time", 0, {}, 10, "in s, since nothing names"),
        ("time", 0, {"time_unit": "min"}, 600, "in min, as `time_unit`"),
        ("Time (s)", 0, {"time_unit": "ms"}, 0.01, "in ms, as `time_unit`"),
        ("t_ms", 0, {}, 0.01, "in ms, as its header"),
        ("time", 1_709_251_200_000, {}, 0.01, "in ms, counted from 1970"),
        ("time", 1_709_251_200_000_000_001, {}, 1e-8, "in ns, counted from 1970"),
        ("time", 45_292, {}, 10, "in s"),
        ("time", 45_292, {"time_unit": "d"}, 864_000, "45292 is 2024-01-01"),
    ],
)
def test_a_note_says_where_the_unit_came_from(name, first, flags, step, reason):
    data = load_trajectories({name: first + 10 * COUNT, "x": COUNT}, **flags)
    assert data.schema.dt == step
    assert any(reason in note for note in data.notes)


def test_a_column_of_dates_is_the_clock_of_episodes_only_if_it_is_even():
    assert load(date=HOURS).schema.dt == load(date=SERIALS).schema.dt == 3600
    for days in HOURS.normalize(), pd.bdate_range("2024-01-01", periods=ROWS):
        assert (load(date=days).schema.time, load(date=days).num_transitions) == (None, ROWS - 1)


def test_a_column_that_is_only_named_like_a_clock_is_none():
    data = load_trajectories({"t_min": np.sin(COUNT), "T_s": COUNT, "T (K)": COUNT})
    assert (data.schema.time, len(data.schema.observations)) == (None, 3)
    assert load(hour=COUNT % 24, min=COUNT).schema.time is None
    assert load_series({"x": COUNT % 7, "monthly_sales": 30_000 + COUNT**2}).schema.time is None
    assert load_trajectories({"T": np.sin(COUNT), "Time (s)": COUNT}).schema.time == "Time (s)"


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Denver", "Australia/Sydney"])
@pytest.mark.parametrize("step", ["30min", "h"])
def test_local_time_runs_on_through_both_changes_of_the_clocks(zone, step):
    local = pd.date_range("2023-03-01", "2023-11-10", freq=step, tz=zone).tz_localize(None)
    data = load(time=local)
    assert (data.num_transitions, data.schema.dt) == (
        len(local) - 1,
        pd.Timedelta(local[1] - local[0]).seconds,
    )
    assert "daylight saving" in data.notes[-1]
    series = load_series({"date": local, "x": np.arange(len(local))})
    np.testing.assert_array_equal(series.values[:, 0], np.arange(len(local)))
    np.testing.assert_array_equal(series.times, local)


def test_an_hour_that_repeats_on_another_day_is_refused():
    times = pd.date_range("2024-07-10", periods=12, freq="15min")
    with pytest.raises(InputError, match="backwards"):
        load(time=times.append(times[-4:]))


def test_times_of_day_that_begin_anew_are_episodes():
    data = load(time=[f"{hour}:00" for hour in range(7, 22)] * 3)
    assert (data.num_episodes, data.num_transitions) == (3, 42)


def test_the_order_of_day_and_month_is_the_one_without_a_gap():
    months = pd.date_range("2020-01-01", periods=30, freq="MS")
    for form, first in ("%m/%d/%Y", "month"), ("%d/%m/%Y", "day"):
        series = load_series({"date": months.strftime(form), "y": COUNT[:30] % 7})
        np.testing.assert_array_equal(series.times, months)
        assert f"with the {first} first" in series.notes[-1]


def dates(last, freq, periods=40, form="%Y-%m-%d", **more):
    return pd.date_range(end=last, periods=periods, freq=freq, **more).strftime(form).tolist()


@pytest.mark.parametrize(
    ("known", "following"),
    [
        (dates("2024-02-29", "BME"), ["2024-03-29", "2024-04-30", "2024-05-31"]),
        (dates("2024-05-01", "BMS"), ["2024-06-03", "2024-07-01", "2024-08-01"]),
        (dates("2023-12-29", "BQE"), ["2024-03-29", "2024-06-28", "2024-09-30"]),
        ([*dates("2024-02-29", "BME"), "2024-03-28"], ["2024-04-30", "2024-05-31", "2024-06-28"]),
        (np.delete(dates("2023-12-31", "ME"), 30), ["2024-01-31", "2024-02-29", "2024-03-31"]),
        (np.delete(dates("2024-01-04", "B"), 36), ["2024-01-05", "2024-01-08", "2024-01-09"]),
        (["2023-10-30", "2023-11-30", "2023-12-30"], ["2024-01-30", "2024-02-29", "2024-03-30"]),
        (dates("2024-01-15", "SME"), ["2024-01-31", "2024-02-15", "2024-02-29"]),
        (dates("2024-01-16", "WOM-3TUE"), ["2024-02-20", "2024-03-19", "2024-04-16"]),
        (dates("2024-01-07", "W"), ["2024-01-14", "2024-01-21", "2024-01-28"]),
        (dates("2023-01-01", "YS"), ["2024-01-01", "2025-01-01", "2026-01-01"]),
        (dates("2023-12-01", "MS", form="%b-%y"), ["2024-01-01", "2024-02-01", "2024-03-01"]),
        (dates("2024-01-01", "W-MON", form="%G-W%V"), ["2024-01-08", "2024-01-15", "2024-01-22"]),
        ([*map(int, dates("2023-12-01", "MS", form="%Y%m"))], ["202401", "202402", "202403"]),
        (["2023Q1", "2023Q2", "2023Q3"], ["2023Q4", "2024Q1", "2024Q2"]),
        (["Q1 2023", "Q2 2023", "Q3 2023"], ["Q4 2023", "Q1 2024", "Q2 2024"]),
        ([45289, 45290, 45291], ["2024-01-01", "2024-01-02", "2024-01-03"]),
        (["23:00", "23:20", "23:40"], ["00:00:00", "00:20:00", "00:40:00"]),
        (
            dates("2024-02-01", "MS", form="%Y-%m-%dT%H:%M%z", tz="Europe/Paris"),
            ["2024-03-01T00:00:00+01:00", "2024-04-01T00:00:00+02:00", "2024-05-01T00:00:00+02:00"],
        ),
        (
            dates("2024-03-08", "B", form="%Y-%m-%dT%H:%M%z", tz="Asia/Tokyo"),
            [f"2024-03-{day}T00:00:00+09:00" for day in (11, 12, 13)],
        ),
        (
            ["2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00"],
            [f"2024-03-31T0{hour}:00:00Z" for hour in (2, 3, 4)],
        ),
        (
            1_709_251_200_000_000_001 + 7 * COUNT[:3],
            [1_709_251_200_000_000_022 + 7 * x for x in range(3)],
        ),
    ],
    ids=lambda value: str(value[-1]),
)
def test_future_times_keep_to_the_calendar_and_its_spelling(known, following):
    assert continued(known) == following


def test_years_go_on_past_the_last_nanosecond():
    assert continued(dates("2023-01-01", "YS"), "year", 300)[-1] == "2323-01-01"


def test_a_run_of_the_first_release_keeps_its_reading():
    for name in "t_ms", "datetime":
        table = {name: 10 * COUNT if name == "t_ms" else HOURS, "x": COUNT}
        old = load_trajectories(table, observations=["x"], time_unit=AS_RELEASED)
        assert digest(old) == digest(load_trajectories({"x": COUNT}))
    old = load_trajectories({"t_ms": 10 * COUNT, "x": COUNT}, time="t_ms", time_unit=AS_RELEASED)
    assert (old.schema.dt, old.schema.time_unit) == (10, None)


def test_units_are_kept_apart_from_the_digest(tmp_path):
    (tmp_path / "a.csv").write_text("time,x,u\ns,mm,V\n0,1,2\n1,2,3\n2,3,4\n")
    data = load_trajectories(tmp_path / "a.csv")
    assert dict(data.schema.units) == {"time": "s", "x": "mm", "u": "V"}
    assert dict(load_series(tmp_path / "a.csv").schema.units) == dict(data.schema.units)
    bare = load_trajectories({"time": [0, 1, 2], "x": [1, 2, 3], "u": [2, 3, 4]})
    assert digest(data) == digest(bare)
    (tmp_path / "b.csv").write_text("time,x,u\nms,m,V\n0,1,2\n1000,2,3\n2000,3,4\n")
    both = load_trajectories([tmp_path / "a.csv", tmp_path / "b.csv"])
    assert "x in m, not mm" in both.notes[-1]


def test_dt_states_the_step_of_a_table_without_a_clock():
    data = load_trajectories({"x": COUNT}, dt=0.25)
    assert (data.schema.dt, data.observations[:, 0].tolist()) == (0.25, COUNT.tolist())
    assert "no clock" in data.notes[-1]


@pytest.mark.parametrize(
    ("columns", "flags", "message"),
    [
        ({"x": COUNT}, {"time_unit": "ms"}, "no clock for `time_unit`"),
        ({"t": COUNT, "x": COUNT}, {"time_unit": "weeks"}, "Choose from d, h, min"),
        ({"t": ["2024-01-01", "now"], "x": [1, 2]}, {}, "'now' is not a time"),
        ({"t": ["1:00 PM", "13:00 PM"], "x": [1, 2]}, {}, "'13:00 PM' is not a time"),
        ({"t": ["13/01/2024", "01/14/2024"], "x": [1, 2]}, {}, "'01/14/2024' is not a time"),
    ],
)
def test_refusals(columns, flags, message):
    with pytest.raises(InputError, match=message):
        load_trajectories(columns, **flags)
