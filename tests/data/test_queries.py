from dataclasses import replace

import numpy as np
import pytest

from fmrl_jax.data import Schema
from fmrl_jax.data.queries import read_query
from fmrl_jax.errors import InputError

SCHEMA = Schema(
    observations=("x", "y"), actions=("u",), rewards="gain", dt=1.0, time="clock", episode="run"
)


@pytest.fixture
def read(tmp_path):
    def read(text, schema=SCHEMA, **flags):
        (tmp_path / "now.csv").write_text(text.replace(" ", "\n") + "\n")
        return read_query(tmp_path / "now.csv", schema, **flags)

    return read


@pytest.mark.parametrize(
    ("text", "observations", "actions", "planned"),
    [
        ("U,Y,X 5,2,1", [[1, 2]], [5], False),
        ("x,y,u 1,2,", [[1, 2]], [], False),
        ("x,y,u,reward 1,2,5, 3,4,,", [[1, 2], [3, 4]], [5], False),
        ("x,y,u 1,2,5 3,4,6 ,,7 ,,8", [[1, 2], [3, 4]], [5, 6, 7, 8], True),
        ("run,clock,x,y,u a,0,1,2,5 ,,,,6 ,,,,7", [[1, 2]], [5, 6, 7], True),
        ("x,y,u 0,0,0 1,,0 1,2,5 3,4,6 9,,9", [[1, 2], [3, 4]], [5, 6], False),
        ("clock,x,y,u 0,0,0,0 1,0,0,0 7,1,2,5 8,3,4,6", [[1, 2], [3, 4]], [5, 6], False),
        ("run,x,y,u 0,0,0,0 0,0,0,0 1,1,2,5", [[1, 2]], [5], False),
    ],
)
def test_the_last_stretch_and_its_plan(read, text, observations, actions, planned):
    query = read(text, holes="cut")
    assert query.observations.tolist() == observations
    assert (query.actions[:, 0].tolist(), query.planned) == (actions, planned)


def test_an_empty_cell_costs_neither_its_row_nor_the_plan(read):
    query = read("x,y,u 0,1,4 ,2,5 3,,6 ,,7")
    assert query.observations.tolist() == [[0, 1], [0, 2], [3, 2]]
    assert query.observed.tolist() == [[True, True], [False, True], [True, False]]
    assert (query.actions[:, 0].tolist(), query.planned) == ([4, 5, 6, 7], True)


def test_an_episode_of_arrays_by_its_number():
    arrays = {"observations": np.arange(12.0).reshape(2, 3, 2), "actions": np.ones((2, 2)), "dt": 2}
    query = read_query(arrays, Schema(observations=("obs_1",)), episode=0)
    assert (query.observations.tolist(), query.actions) == ([[1], [3], [5]], None)
    assert query.times.tolist() == [0, 2, 4]


def test_dates_give_an_origin(read):
    query = read("clock,x,y,u 2024-05-01T10:00:00,1,2,5 2024-05-01T10:00:01,3,4,6")
    assert (query.times.tolist(), query.origin) == ([0, 1], np.datetime64("2024-05-01T10:00"))


def test_another_clock_is_resampled_back_from_the_last_observation(read):
    query = read("clock,x,y,u 0,0,0,0 .5,1,0,1 1,2,0,2 1.5,3,0,3 2,,,4 ,,,5 ,,,6")
    assert (query.observations[:, 0].tolist(), query.times.tolist()) == ([1, 3], [0.5, 1.5])
    assert query.actions[:, 0].tolist() == [1, 3, 5]
    assert "Resampled" in query.notes[-1]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("x,u 1,2", {}, "no column 'y'"),
        ("clock,x,y,u 0,1,2,5 .5,1,2,5 1,1,2,5 ,1,2,5", {}, "row 5, column .clock.*resampled"),
        ("x,y,u 1,,5", {}, "row 2, column 'y'.*missing"),
        ("x,y,u 1,2, ,,6", {}, "row 2, column 'u'.*planned actions follow"),
        ("x,y,u 1,2,5 3,,6 ,,7", {"holes": "cut"}, "row 3, column 'y'.*planned actions follow"),
        ("clock,x,y,u 0,1,2,5 1,,,6 2,,,6 9,,,7", {}, "row 5, column 'clock'.*skip"),
        ("x,y,u 1,2,5", {"episode": 1}, "no episode 1"),
        ("x,y,u 1,2,5", {"schema": replace(SCHEMA, num_actions=3)}, "5 is not a discrete action"),
    ],
)
def test_refusals(read, text, flags, message):
    with pytest.raises(InputError, match=f"now.csv.*{message}"):
        read(text, **flags)


@pytest.mark.parametrize(
    ("ending", "actions", "planned"),
    [(",7,3 ,,4 ,,5", [[5, 1], [6, 2], [7, 3]], True), (",,3 ,,4", [[5, 1], [6, 2]], False)],
)
def test_inputs_that_run_on_after_the_log_are_no_plan(read, ending, actions, planned):
    schema = Schema(observations=("x",), actions=("u", "d"), inputs=("d",))
    query = read(f"x,u,d 0,5,1 1,6,2 {ending}", schema)
    assert (query.actions.tolist(), query.planned) == (actions, planned)
    assert "last 2 row(s)" in query.notes[-1]
    assert query.notes[-1].endswith("fill in u.")


def test_inputs_are_the_plan_of_a_model_that_has_no_other_actions(read):
    query = read("x,d 0,1 1,2 ,3", Schema(observations=("x",), actions=("d",), inputs=("d",)))
    assert (query.actions.tolist(), query.planned) == ([[1], [2], [3]], True)
