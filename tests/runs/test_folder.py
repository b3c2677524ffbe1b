import json

import pytest

import fmrl_jax
from fmrl_jax import InputError
from fmrl_jax.runs.folder import open_folder


def begin(path, config=None, digest="a"):
    with open_folder(path, "fit", config or {"hidden": (1, 2)}) as folder:
        folder.begin(digest)
        return folder.path


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def test_the_same_job_may_return_and_another_is_refused(tmp_path):
    before = contents(begin(begin(tmp_path)))
    with pytest.raises(InputError, match=r"its hidden is \[1, 2\], not \[3\]"):
        begin(tmp_path, {"hidden": (3,)})
    with pytest.raises(InputError, match="other data"):
        begin(tmp_path, digest="b")
    assert contents(tmp_path) == before


def test_a_folder_in_use_is_refused(tmp_path):
    with open_folder(tmp_path, "fit", {}), pytest.raises(InputError, match="Another job"):
        begin(tmp_path)


@pytest.mark.parametrize("name", ["notes.txt", "config.json"])
def test_someone_else_s_files_are_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match="folder"):
            begin(out)
    assert contents(tmp_path) == {name: b"{}"}


def test_a_refused_job_leaves_no_folder(tmp_path):
    with pytest.raises(InputError), open_folder(tmp_path / "new", "fit", {}):
        raise InputError("bad")
    assert not any(tmp_path.iterdir())


def test_each_job_without_out_gets_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {begin(None), begin(None)} == {
        path.relative_to(tmp_path) for path in tmp_path.glob("runs/*")
    }
    assert len(list(tmp_path.glob("runs/*"))) == 2


def test_loading_says_what_is_wrong(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        fmrl_jax.load(tmp_path)
    with pytest.raises(InputError, match="no model yet"):
        fmrl_jax.load(begin(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 99, "config": {}}))
    with pytest.raises(InputError, match="Upgrade"):
        fmrl_jax.load(tmp_path)


def test_a_folder_that_predates_a_setting_resumes_only_with_its_old_meaning(tmp_path):
    begin(tmp_path, {"steps": 1})
    for network in ("auto", "mlp"):
        begin(tmp_path, {"steps": 1, "network": network})
    with pytest.raises(InputError, match="its network is None, not 'gru'"):
        begin(tmp_path, {"steps": 1, "network": "gru"})


def test_an_unset_setting_keeps_the_value_that_its_folder_began_with(tmp_path):
    def resolved(folder, config, name, default, released=None):
        with open_folder(tmp_path / folder, "fit", config) as opened:
            value = opened.resolve(name, default, released)
            opened.begin("a")
        return value

    assert resolved("new", {"size": None}, "size", 8) == 8
    assert resolved("new", {"size": None}, "size", 64, 4) == 8
    assert resolved("new", {"size": 8}, "size", 64) == 8
    with pytest.raises(InputError, match="another configuration"):
        resolved("new", {"size": 64}, "size", 64)
    assert resolved("given", {"size": 2}, "size", 8) == 2
    begin(tmp_path / "old", {"size": None})
    assert resolved("old", {"size": None}, "size", 64, 4) == 4
    assert resolved("old", {"size": None, "network": "auto"}, "network", "gru") == "mlp"


def test_code_may_differ_by_rounding_and_by_no_more(tmp_path):
    def with_code(*numbers):
        with open_folder(tmp_path, "fit", {}) as folder:
            folder.begin("a", fingerprints={"task": None, "network": numbers})

    with_code(1.0, float("nan"))
    with_code(1.00001, float("nan"))
    for numbers in ((1.01, float("nan")), (1.0, 0.0), (1.0,)):
        with pytest.raises(InputError, match="another network"):
            with_code(*numbers)
