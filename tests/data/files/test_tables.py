import duckdb
import numpy as np
import pytest

from fmrl_jax.data import load_trajectories
from fmrl_jax.data.files.sources import read_table
from fmrl_jax.data.segments import digest
from fmrl_jax.errors import InputError

CLEAN = """time,x,speed,action,reward
0.0,0.125,1500.25,1,0.5
0.1,-1.5,1501.5,0,0.25
0.2,2.125,1499.75,2,-1
0.3,3e-2,1498.5,,
"""
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,,\n"),
    "title": "Bench run, 12\n\n" + CLEAN,
    "padded title": "Bench run;;;;\nExported;today;;;\n" + EUROPEAN,
    "title of two lines": '"Bench\nrun"\n' + CLEAN,
    "capitals": CLEAN.upper(),
    "spaces around cells": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "saved index": "".join(f"{i or ''},{row}\n" for i, row in enumerate(CLEAN.splitlines())),
    "thousands": EUROPEAN.replace(";15", ";1.5").replace(";14", ";1 4"),
    "negatives in brackets": CLEAN.replace("-1.5", "(1.5)").replace(",-1", ",(1)"),
    "trailing minus": CLEAN.replace("-1.5", "1.5-"),
    "a row of totals": CLEAN + "Total,0.78,6000,3,-0.25\n",
    "lined up": "# " + CLEAN.replace(",,", ",nan,nan").replace(",-", " -").replace(",", "  "),
}


@pytest.fixture
def write(tmp_path):
    def write(text, name="run[1].csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("streamed_bytes", [0, 10**8])
def test_every_form_gives_the_clean_result(write, monkeypatch, form, streamed_bytes):
    monkeypatch.setattr("fmrl_jax.data.files.csv._STREAMED_BYTES", streamed_bytes)
    data = load_trajectories(write(FORMS[form]))
    assert data.observations.T.tolist() == [
        [0.125, -1.5, 2.125, 0.03],
        [1500.25, 1501.5, 1499.75, 1498.5],
    ]
    assert data.actions[:, 0].tolist() == [1, 0, 2, 0]
    assert data.rewards.tolist() == [0.5, 0.25, -1, 0]
    assert (data.schema.dt, data.dropped_rows) == (0.1, 0)


def test_parquet_and_twins_have_one_digest(write, tmp_path):
    clean, parquet = write(CLEAN, "clean.csv"), tmp_path / "run.parquet"
    duckdb.read_csv(str(clean)).write_parquet(str(parquet))
    assert len({digest(load_trajectories(p)) for p in (clean, write(EUROPEAN), parquet)}) == 1
    assert digest(load_trajectories(write(CLEAN.replace("-1.5", "-1.6")))) != digest(
        load_trajectories(clean)
    )
    with pytest.raises(InputError, match=r"cut\.parquet.*cut off"):
        load_trajectories(write(parquet.read_bytes()[:-20], "cut.parquet"))


def test_names_match_in_any_case_and_keep_the_files_spelling(write):
    path = write("t,T, Angle ,U\n0,20,1,5\n1,19,2,6\n")
    schema = load_trajectories(
        path, observations=["ANGLE", "T"], actions="u", angles=[" angle"]
    ).schema
    assert (schema.observations, schema.actions) == (("Angle", "T"), ("U",))
    assert (schema.angles, schema.time) == (("Angle",), "t")


def test_accents_match_however_they_are_composed(write):
    composed, decomposed = "temp\u00e9rature", "tempe\u0301rature"
    for saved, typed in (composed, decomposed), (decomposed, composed.upper()):
        data = load_trajectories(write(f"{saved},y\n1,2\n3,4\n"), observations=[typed])
        assert data.schema.observations == (saved,)


@pytest.mark.parametrize(
    ("text", "expected", "noted"),
    [
        ('x,y\n"1,250",0.5\n900,0.25\n', [1250, 900], True),
        ('x,y\n"2,867",1\n"(3,100)",2\n', [2867, -3100], True),
        ('x,y\n"2,867",1\n"1,200,300",2\n', [2867, 1200300], False),
        ('x,y\n"2,867",1\n"0,5",2\n', [2.867, 0.5], False),
        ("x\ty\n2,867\t1\n900\t2\n", [2867, 900], True),
        ("x;y\n1.250;0,5\n900;0,25\n", [1250, 900], True),
        ("x;y\n1.250;1\n2.000.000;2\n", [1250, 2e6], False),
        ("x;y\n1,250;1\n2,500;2\n", [1.25, 2.5], False),
        ("x;y\n1.250;1\n2.500;2\n", [1.25, 2.5], True),
        ("x,y\n1.250,1\n900,2\n", [1.25, 900], False),
    ],
)
def test_the_other_cells_tell_thousands_from_fractions(write, text, expected, noted):
    data = load_trajectories(write(text))
    assert data.observations[:, 0].tolist() == expected
    assert any("234 is read as" in note for note in data.notes) == noted


def test_a_cell_of_another_kind_is_read_past_the_first_rows(write):
    rows = [f"{row},0.5" for row in range(6000)]
    path = write("\n".join(["x,y", *rows, '"6,000",(0.5)', "6001,n/a"]))
    expected = [np.arange(6002), [0.5] * 6000 + [-0.5, np.nan]]
    np.testing.assert_array_equal(read_table(path).values, expected)


def test_columns_that_are_not_used_may_be_faulty(write):
    path = write("x\ty\ty\tz\n1\t2\t3\t1,250\n4\t5\t6\t2,500\n")
    assert load_trajectories(path, observations=["x"]).observations.tolist() == [[1], [4]]


def test_assumptions_are_noted(write):
    data = load_trajectories(write("x,operator\n1,ann\n2,bo\n"))
    assert (data.schema.observations, data.actions, data.rewards) == (("x",), None, None)
    assert "no actions were named" in data.notes[0]
    assert "left out (operator)" in data.notes[0]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("My run\nx\n1\n2\n", ("x",)),
        ("date,0,1,2,OT\n2020-01-01,.5,.4,.3,.2\n", ("date", "0", "1", "2", "OT")),
        ("Guests\nname,town\nAnn,Oslo\nBo,Rome\n", ("name", "town")),
    ],
)
def test_unusual_headers(write, text, names):
    assert read_table(write(text)).names == names


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", {}, "is empty"),
        ("\n\n", {}, "is empty"),
        ("x,y\n", {}, "only one row"),
        ("x,y\n1,2\n", {}, "only one row"),
        ("0.5,1\n0.2,3\n0.1,4\n", {"actions": ["u"]}, "no column 'u'.*column_0, column_1"),
        (CLEAN, {"observations": ["y"]}, "no column 'y'.*time, x, speed, action, reward"),
        (CLEAN[:-9], {}, "row 5 has fewer cells.*cut off"),
        (CLEAN.replace("0.25\n", "0.25,7\n"), {}, "row 3 has more cells"),
        ("Title\n\n" + CLEAN.replace("-1.5", "\t#DIV/0!"), {}, "row 5, column 'x': '#DIV/0!'"),
        ("x\ty\n1,250\t5\n2,500\t2\n", {}, "row 2, column 'x'.*thousands"),
        ("x;y;z\n1.250;0,5;0.5\n900;0,25;1\n", {}, "row 2, column 'x'.*thousands"),
        ("x,x\n1,2\n3,4\n", {}, "2 columns named 'x'"),
        (CLEAN, {"observations": ["x"], "actions": ["X"]}, "named twice"),
        (CLEAN, {"angles": ["action"]}, "not an observation"),
        (CLEAN, {"actions": ["x"], "discrete": True}, "row 2, column 'x'.*not a discrete action"),
        ("x,y\n1,\n,2\n3,\n", {}, "missing in x, y"),
        (CLEAN.encode("utf-16"), {}, "UTF-8"),
        (CLEAN + "\0\0", {}, "NUL"),
        ("time,x\n01/02/2024,1\n01/03/2024,2\n", {}, "row 2.*day or the month first"),
        ("time,x\n2024-01-01,1\nnoon,2\n", {}, "row 3.*'noon' is not a time"),
        (",".join(f"c{i}" for i in range(5000)) + "\n" + "1," * 4999 + "1\n", {}, "limit is 4,096"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_refusals_name_the_file_and_the_cause(write, text, flags, message):
    with pytest.raises(InputError, match=rf"run\[1\]\.csv.*{message}"):
        load_trajectories(write(text), **flags)


@pytest.mark.parametrize(
    ("first", "second", "step"),
    [
        ("2024-03-01 12:00:00.000000001", "2024-03-01 12:00:00.000000002", 1e-9),
        ("2024-03-31T01:59:00+01:00", "2024-03-31T03:00:00+02:00", 60),
        ("2024-03-01T12:00:00Z", "2024-03-01T12:00:02Z", 2),
        ("1990/1/1 0:00", "1990/1/2 0:00", 86400),
        ("12/01/2024", "13/01/2024", 86400),
        ("1/12/24 11:00 PM", "1/13/24 1:00 AM", 7200),
        ("01.02.2024 10:00:00", "01.02.2024 10:00:30", 30),
        ("1 Feb 2024", "2 Feb 2024", 86400),
        ("12:00:00.25", "12:00:00.75", 0.5),
    ],
)
def test_dates(write, first, second, step):
    assert load_trajectories(write(f"time,x\n{first},1\n{second},2\n")).schema.dt == step


def test_a_small_signal_on_a_large_level_survives(write):
    values = 1e6 + np.array([1e-6, 2e-6, 4e-6])
    path = write("x\n" + "\n".join(map(repr, values.tolist())))
    assert load_trajectories(path).observations[:, 0].tolist() == values.tolist()


@pytest.mark.parametrize(
    ("cells", "values", "unit"),
    [
        (["12%", "-0.5%", "100%"], [12, -0.5, 100], "%"),
        (["12,5 %", "0,25 %", "7 %"], [12.5, 0.25, 7], "%"),
        (["$1,200", "($3)", "-$40"], [1200, -3, -40], "$"),
        (["1.200,50\xa0€", "3,00\xa0€", "-4,25\xa0€"], [1200.5, 3, -4.25], "€"),
    ],
)
def test_percentages_and_money_are_read_as_they_are_shown(cells, values, unit, tmp_path):
    rows = [f"{index}\t{cell}" for index, cell in enumerate(cells)]
    (tmp_path / "a.csv").write_text("\n".join(["x\tamount", *rows]), encoding="utf-8")
    data = load_trajectories(tmp_path / "a.csv", observations=["amount"])
    assert data.observations[:, 0].tolist() == values
    assert read_table(tmp_path / "a.csv").unit("amount") == unit


@pytest.mark.parametrize("cells", [["12%", "0.5", "3%"], ["$1", "€2", "$3"]])
def test_a_column_of_mixed_signs_is_refused(cells):
    with pytest.raises(InputError, match="is not a number"):
        load_trajectories({"amount": np.array(cells)}, observations=["amount"])
