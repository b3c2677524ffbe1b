import datetime
import gzip

import hdf5storage
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from scipy.io import savemat

from fmrl_jax import InputError
from fmrl_jax.data import load_series, load_trajectories
from fmrl_jax.data.files.examples import examples_of, load_examples
from fmrl_jax.data.files.sources import open_table
from fmrl_jax.data.segments import digest

COLUMNS = {"t": np.arange(6) / 4, "x": np.arange(6) * 1.125 + 1, "u": np.arange(6.0) % 3}
EXPECTED = digest(load_trajectories(COLUMNS, actions=["u"]))
HOURS = pd.date_range("2024-03-30 23:00", periods=6, freq="h")


def save_mat(path, variables, version):
    if version == "7.3":
        hdf5storage.savemat(str(path), variables, store_python_metadata=False)
    else:
        savemat(path, variables, format=version)
    return path


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize("name", ["log.dat", "log.lvm", "LOG", "log.csv.gz", "log.GZ"])
def test_text_is_read_whatever_its_suffix(tmp_path, name):
    text = pd.DataFrame(COLUMNS).to_csv(index=False, sep=" ").encode()
    (tmp_path / name).write_bytes(gzip.compress(text) if "gz" in name.lower() else text)
    assert digest(load_trajectories(tmp_path / name, actions=["u"])) == EXPECTED


@pytest.mark.parametrize("version", ["4", "5", "7.3"])
def test_a_mat_files_vectors_are_columns(tmp_path, version):
    variables = {"t": COLUMNS["t"][:, None], "x": COLUMNS["x"][None], "u": COLUMNS["u"]}
    path = save_mat(tmp_path / "a.mat", variables | {"gain": 2.0, "by": "Ann Bo"}, version)
    data = load_trajectories(path, actions=["u"])
    assert digest(data) == EXPECTED
    assert all(name in data.notes[1] for name in ("Left out", "gain", "by"))


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_a_mat_files_matrices_structs_and_lengths(tmp_path, version):
    pair = np.column_stack([COLUMNS["x"], COLUMNS["u"]])
    variables = {"rig": {"tall": pair, "wide": pair.T}, "short": np.arange(4.0)}
    path = save_mat(tmp_path / "a.mat", variables, version)
    table = open_table(path)
    assert table.names == ("rig.tall_0", "rig.tall_1", "rig.wide_0", "rig.wide_1")
    np.testing.assert_array_equal(np.transpose(table.values), np.hstack([pair, pair]))
    assert load_series(path, observations=["short"]).values[:, 0].tolist() == [0, 1, 2, 3]
    with pytest.raises(InputError, match=r"short has 4, rig\.tall_0 has 6"):
        load_trajectories(path, observations=["short"], actions=["rig.tall_0"])
    arrays = {"observations": pair, "actions": COLUMNS["t"]}
    stored = load_trajectories(save_mat(tmp_path / "b.mat", arrays, version))
    assert digest(stored) == digest(load_trajectories(arrays))
    with pytest.raises(InputError, match="no vector or matrix"):
        load_trajectories(save_mat(tmp_path / "c.mat", {"gain": 2.0}, version))


def test_a_workbook_is_read_as_its_text_would_be(tmp_path):
    rows = [
        ["Rig 4"],
        [],
        list(COLUMNS),
        ["s", "mm", "V"],
        *np.transpose([*COLUMNS.values()]).tolist(),
    ]
    rows[5][2] = "1,0"
    path = save_workbook(tmp_path / "a.xlsx", About=[["By", "Ann"]], Log=[*rows, ["Total", 1, 2]])
    assert digest(load_trajectories(path, actions=["u"])) == EXPECTED
    table = open_table(path)
    assert (table.unit("x"), table.name_row(0)) == ("mm", "row 5")
    assert "the sheet 'Log'" in table.notes[-1]


def test_a_workbooks_sheet_is_the_one_with_the_named_columns(tmp_path):
    hours = [["when", "y"], *([hour.to_pydatetime(), 1.25] for hour in HOURS)]
    laps = [["time", "z"], *([datetime.timedelta(hours=23 + hour), hour] for hour in range(3))]
    path = save_workbook(tmp_path / "a.xlsx", Laps=laps, Hours=hours)
    np.testing.assert_array_equal(load_series(path).times, HOURS)
    assert load_trajectories(path, observations=["z"]).schema.dt == 3600


@pytest.mark.parametrize("name", ["a.xlsx", "a.mat", "a.csv.gz"])
def test_a_file_that_is_cut_off_is_refused(tmp_path, name):
    path, frame = tmp_path / name, pd.DataFrame(COLUMNS)
    {"a.xlsx": frame.to_excel, "a.csv.gz": frame.to_csv}.get(name, lambda to: savemat(to, COLUMNS))(
        path
    )
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=f"{name}.*cut off"):
        load_trajectories(path)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).set_index("t"),
        pd.DataFrame(COLUMNS, index=[9, 3, 5, 1, 0, 2]).convert_dtypes(),
        pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
        pd.DataFrame(COLUMNS).astype(str),
        pd.DataFrame(COLUMNS).assign(t=pd.to_timedelta(COLUMNS["t"], "s")),
        pd.DataFrame(COLUMNS).set_axis([list(COLUMNS), ["s", "mm", "V"]], axis=1),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).cast({"u": pl.UInt8, "x": pl.String, "t": pl.Decimal(9, 2)}),
    ],
)
def test_a_dataframe_serves_as_a_path_does(frame):
    assert digest(load_trajectories(frame, actions=["u"])) == EXPECTED
    assert open_table(frame).numbers("x").tolist() == COLUMNS["x"].tolist()


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_dataframes_dates_and_missing_cells(zone):
    hours = HOURS if zone is None else HOURS.tz_localize("UTC").tz_convert(zone)
    frame = pd.DataFrame({"y": pd.array([1, None, 3, 4, 5, 6]), "on": [True, False] * 3}, hours)
    for source in frame, pl.from_pandas(frame.reset_index()):
        series = load_series(source)
        np.testing.assert_array_equal(series.times, HOURS)
        np.testing.assert_array_equal(series.values.T, [[1, np.nan, 3, 4, 5, 6], [1, 0] * 3])
        assert series.utc == bool(zone)


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet", "pandas", "polars"])
def test_examples_come_from_any_table(tmp_path, form):
    records = [
        {"Question": "What is 2 + 2, in all?", "Answer": "4"},
        {"Question": 'Say "nothing",\nin one word', "Answer": "None"},
        {"Question": "Which agent is he?", "Answer": "007"},
    ]
    frame, path = pd.DataFrame(records), tmp_path / f"a.{form}"
    if form in ("pandas", "polars"):
        found = examples_of(frame if form == "pandas" else pl.DataFrame(records))
    else:
        getattr(frame, f"to_{form.replace('xlsx', 'excel')}")(path, index=False)
        found = load_examples(path)
    assert found == examples_of(records)
