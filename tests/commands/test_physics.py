"""``--physics auto``: what the commands choose, say and resume with."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest

from fmrl_jax import InputError, jobs
from fmrl_jax.commands.common import sources
from fmrl_jax.commands.common.goals import with_physics
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.runs.folder import open_folder
from tests.systems import spring_table


@pytest.mark.slow
def test_collect_takes_c_mujoco_on_a_cpu_and_says_so(tmp_path):
    result = jobs.collect(jobs.CollectConfig("hopper", episodes=3, out=tmp_path / "a.npz"))
    assert (result["config"]["physics"], result["config"]["num_envs"]) == ("mujoco", 3)
    expected = collect_episodes(make_env("hopper", physics="mujoco"), jax.random.key(0), episodes=3)
    np.testing.assert_array_equal(np.load(result["out"])["observations"], expected["observations"])


def chosen(out, config):
    with open_folder(out, "train", {"physics": config.physics}) as folder:
        config = with_physics(config, folder, config.task)
        folder.begin("digest")
    return config.physics


def test_a_folder_keeps_its_physics_on_another_device(tmp_path, monkeypatch):
    config = jobs.SacConfig("hopper")
    assert chosen(tmp_path / "run", config) == "mujoco"
    assert chosen(tmp_path / "light", jobs.SacConfig("cartpole-swingup")) == "mjx"
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert chosen(tmp_path / "new", config) == "mjx"
    assert chosen(tmp_path / "run", config) == "mujoco"
    assert chosen(tmp_path / "run", replace(config, physics="mujoco")) == "mujoco"
    with pytest.raises(InputError, match="another configuration"):
        chosen(tmp_path / "run", replace(config, physics="mjx"))


def test_a_folder_from_before_auto_resumes_in_mjx(tmp_path):
    record = {"format_version": 1, "command": "train", "config": {"physics": "mjx"}}
    (tmp_path / "config.json").write_text(json.dumps(record | {"data_digest": "digest"}))
    assert chosen(tmp_path, jobs.SacConfig("hopper")) == "mjx"


@pytest.mark.slow
@pytest.mark.long
def test_a_job_on_episodes_says_how_they_were_collected(tmp_path):
    config = jobs.CompareConfig(("hopper",), episodes=2, context=4, horizon=2, out=tmp_path)
    config = replace(config, models=("persistence",), context_lengths=1)
    for result in jobs.compare(config), jobs.compare(config):
        assert (result["config"]["physics"], result["config"]["num_envs"]) == ("mujoco", 2)


def test_recordings_take_the_former_default_and_no_other_physics(tmp_path):
    def read(physics):
        config = jobs.FitConfig(physics=physics)
        with open_folder(tmp_path, "fit", {}) as folder:
            return sources.read_sources(config, folder, spring_table(2, 5), episodes=1, steps={})

    assert read("mjx").digest == read("auto").digest
    with pytest.raises(InputError, match="`physics` applies to a task"):
        read("mujoco")
