import pytest

from fmrl_jax.data.files.sources import read_table

BODY = "0.0,1.5,2\n0.1,2.5,3\n0.2,3.5,4\n"
UNITS = {"time": "s", "x": "mm", "u": "V"}
SETTINGS = "".join(f"Setting {number},{number}\n" for number in range(150))


@pytest.fixture
def read(tmp_path):
    def read(text, wanted=()):
        (tmp_path / "log.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "log.csv", wanted)

    return read


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(
    ("above", "units"),
    [
        ("time,x,u\ns,mm,V\n", UNITS),
        ("time,x,u\n[s],[mm],(V)\n", UNITS),
        ("time,x,u\n\ns,mm,V\n\n", UNITS),
        ("time,x,u\n,mm,-\n", {"x": "mm"}),
        ("time,x,u\nClock,Position,Drive\ns,mm,V\nfloat,float,int\n", UNITS),
        ("time,x,u\nGain,1,10\nUnit,furlong,gill\n", {"x": "furlong", "u": "gill"}),
        ("time,x,u\nfloat,float,int\n", {}),
        (
            "TOA5,Roof,CR1000,4711,Std.32,Table1\ntime,x,u\nTS,mm,V\n,Avg,Smp\n",
            UNITS | {"time": "TS"},
        ),
        ("Logger,DL-4\nRate,10\nStarted,2024-03-01,12:00:00\nChannels,1,2\ntime,x,u\n", {}),
        ("Operator,Ann,Lab B\ntime,x,u\ns,mm,V\n", UNITS),
        ("# Rig 4, as found\n# by: Bo\ntime,x,u\n", {}),
        ("General,Sensors,Sensors\ntime,x,u\n", {}),
        (SETTINGS + "\ntime,x,u\ns,mm,V\n", UNITS),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_names_are_found_among_the_rows_above_the_data(read, above, units, separator):
    table = read((above + BODY).replace(",", separator))
    assert table.names == ("time", "x", "u")
    assert table.numbers("x").tolist() == [1.5, 2.5, 3.5]
    assert dict(table.units_of(table.names)) == units
    assert table.name_row(0) == f"row {above.count(chr(10)) + 1}"


def test_the_columns_that_are_asked_for_tell_the_names_from_a_preamble(read):
    text = "Device,Scope\nx,u\n1.5,2\n2.5,3\n"
    assert read(text, ["u"]).names == ("x", "u")
    assert "Row(s) 2" in read(text).notes[0]


def test_units_in_the_names_need_not_be_typed(read):
    table = read("Time (s)  x [°C]  q[0]\n0.0  1.5  2\n0.1  2.5  3\n")
    assert table.units_of(table.names) == (("Time (s)", "s"), ("x [°C]", "°C"))
    assert (table.find("X"), table.find("q[0]")) == ("x [°C]", "q[0]")


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        "# Made by the rig's own logger\n" + BODY.replace(",", " "),
        "Run 12\n" + BODY,
        "".join(f"   {line}\t\n" for line in BODY.replace(",", "\t   ").splitlines()),
        BODY.replace("0.", "2024-03-01 12:00:0"),
        BODY.replace(",2\n", ",ERR\n"),
    ],
)
def test_columns_without_a_header_are_numbered(read, text):
    table = read(text)
    assert table.names == ("column_0", "column_1", "column_2")
    assert table.numbers("column_1").tolist() == [1.5, 2.5, 3.5]
    assert "no row of names" in table.notes[0]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("name,age,town\nAnn,?,Oslo\nBo,31,Rome\nCy,45,Bonn\n", ("name", "age", "town")),
        ("name,age,town\nAnn,unknown,Oslo\nBo,31,Oslo\nCy,45,Bonn\n", ("name", "age", "town")),
        ("name,age,town\nAnn,,Oslo\nBo,31,Rome\nCy,45,Bonn\n", ("name", "age", "town")),
        ("t,x,y\n0,ERR,ERR\n1,2,3\n2,3,4\n", ("t", "x", "y")),
        ("name,town,2020\nAnn,Oslo,1\nBo,Rome,2\nCy,Bonn,3\n", ("name", "town", "2020")),
        ("land,2019,2020\nA,1.5,2\nB,2.5,3\nC,3.5,4\n", ("land", "2019", "2020")),
        ("name,town,0.5\nAnn,Oslo,1\nBo,Rome,2\nCy,Bonn,3\n", ("name", "town", "0.5")),
        ("time,0.1,0.9\n" + BODY, ("time", "0.1", "0.9")),
        ("cap,stem\nx,f\n\nt,b\nx,f\n", ("cap", "stem")),
        ("cap,rings\nt,?\nt,1\nx,2\n", ("cap", "rings")),
        ("0,1,2\n" + BODY, ("0", "1", "2")),
        ("pressure\nbar\n1\n2\n3\n", ("pressure",)),
    ],
)
def test_no_row_of_data_is_taken_for_labels(read, text, names):
    table = read(text)
    assert (table.names, len(table)) == (names, 3)
