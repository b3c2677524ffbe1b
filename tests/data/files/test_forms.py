"""One table, written in random combinations of the forms that files take."""

import csv
import gzip
import io
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from fmrl_jax.data import load_series, load_trajectories
from fmrl_jax.data.files.sources import open_table

ROWS, STEP = 40, 1800
NAMES, UNITS = ("débit", "level", "u"), ("l/min", "mm", "V")
_RANDOM = np.random.default_rng(0)
VALUES = np.column_stack(
    [_RANDOM.normal(0, 2000, ROWS).round(2), _RANDOM.integers(700, 4000, ROWS), np.arange(ROWS) / 8]
)
# Past midnight, and through the hour that autumn repeats.
ZONED = pd.date_range("2024-10-26 18:00", periods=ROWS, freq=f"{STEP}s", tz="Europe/Berlin")
LOCAL, UTC = ZONED.tz_localize(None), ZONED.tz_convert(None)
SECONDS = STEP * np.arange(ROWS)
CLOCKS = [
    {"time": SECONDS},
    {"Time (min)": SECONDS // 60},
    {"t_ms": 1000 * SECONDS},
    {"timestamp": UTC.as_unit("ms").astype("int64")},
    {"time": ((UTC - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")).to_numpy()},
    {"time": ZONED.strftime("%Y-%m-%dT%H:%M:%S%z")},
    {"time": LOCAL.strftime("%Y-%m-%d %H:%M")},
    {"DateTime": LOCAL.strftime("%m/%d/%Y %I:%M:%S %p")},
    {"time": UTC.strftime("%H:%M:%S")},
    {"Date": LOCAL.strftime("%d.%m.%Y"), "Time": LOCAL.strftime("%H:%M")},
]
PREAMBLES = [[], [["Pump test"], []], [["Logger", "DL-4"], ["Rate", "10"], ["Site", "North hall"]]]
FORMS = st.fixed_dictionaries(
    {
        "clock": st.sampled_from(CLOCKS),
        "preamble": st.sampled_from(PREAMBLES),
        "units": st.sampled_from([None, "names", "row", "rows"]),
        "accents": st.sampled_from(["NFC", "NFD"]),
        "file": st.sampled_from([",", ";", "\t", "|", " ", "xlsx"]),
        "suffix": st.sampled_from([".csv", ".dat", ".log", ".csv.gz"]),
        "newline": st.sampled_from(["\n", "\r\n"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig"]),
        **dict.fromkeys(["commas", "grouped", "brackets", "reversed", "quoted"], st.booleans()),
    }
)


def spelled(number, form):
    text = f"{abs(number):{',' * form['grouped']}.15g}"
    text = text.translate(str.maketrans(",.", ".,")) if form["commas"] else text
    return text if number >= 0 else f"({text})" if form["brackets"] else f"-{text}"


def rows_of(form):
    clock, typed = form["clock"], form["file"] == "xlsx"
    names = [unicodedata.normalize(form["accents"], name) for name in NAMES]
    if form["units"] == "names":
        names = [f"{name} [{unit}]" for name, unit in zip(names, UNITS, strict=True)]
    blank = ["-"] * len(clock)
    labels = {"row": [[*blank, *UNITS]], "rows": [[*blank, "Avg", "Min", "Set"], [*blank, *UNITS]]}
    body = [
        [x if typed or isinstance(x, str) else spelled(x, form) for x in row]
        for row in zip(*(x.tolist() for x in (*clock.values(), *VALUES.T)), strict=True)
    ]
    above = [*form["preamble"], [*clock, *names], *labels.get(form["units"], [])]
    return above + body[:: -1 if form["reversed"] else 1]


def write(folder, form):
    if form["file"] == "xlsx":
        workbook = openpyxl.Workbook()
        for row in rows_of(form):
            workbook.active.append(row)
        workbook.save(folder / "log.xlsx")
        return folder / "log.xlsx"
    text, quoting = io.StringIO(), csv.QUOTE_ALL if form["quoted"] else csv.QUOTE_MINIMAL
    dialect = {"delimiter": form["file"], "lineterminator": form["newline"], "quoting": quoting}
    csv.writer(text, **dialect).writerows(rows_of(form))
    content, path = text.getvalue().encode(form["encoding"]), folder / f"log{form['suffix']}"
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@settings(max_examples=40, derandomize=True, deadline=None)
@given(FORMS)
def test_every_reader_finds_the_same_table(tmp_path_factory, form):
    path = write(tmp_path_factory.mktemp("form"), form)
    data = load_trajectories(path, actions=["u"])
    assert (data.bounds.tolist(), data.schema.dt) == ([0, ROWS], STEP)
    np.testing.assert_array_equal(data.observations, VALUES[:, :2])
    np.testing.assert_array_equal(data.actions[:-1], VALUES[:-1, 2:])
    units = [dict(data.schema.units).get(x) for x in data.schema.observations + data.schema.actions]
    assert units == (list(UNITS) if form["units"] else [None] * 3)
    series = load_series(path)
    assert (series.unbroken[-1], series.schema.dt) == (ROWS, STEP)
    np.testing.assert_array_equal(series.values, VALUES)
    np.testing.assert_array_equal(
        np.sort(open_table(path).numbers(NAMES[0])), np.sort(VALUES[:, 0])
    )
