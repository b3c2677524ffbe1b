"""A folder begun on one kind of device keeps its sizes on the other."""

import json

import jax
import numpy as np
import pytest

from fmrl_jax import jobs

WAVE = np.sin(np.arange(400) / 3)
ROWS = np.random.default_rng(0).normal(size=(2, 9000))
JOBS = {
    "train": lambda out: jobs.train(jobs.SacConfig("pendulum", out=out)),
    "imitate": lambda out: jobs.imitate(
        jobs.ImitateConfig("pendulum", out=out),
        {"observations": np.ones((1, 9, 3)).cumsum(1), "actions": np.ones((1, 9, 1))},
    ),
    "forecast": lambda out: jobs.forecast(
        jobs.ForecastConfig(model="linear", horizon=4, context=8, out=out), {"wave": WAVE}
    ),
    "reward": lambda out: jobs.reward(
        jobs.RewardConfig(target=("y",), out=out), {"x": ROWS[0], "y": ROWS[1]}
    ),
}
ON_CPU = {"train": 128, "imitate": 128, "forecast": 16, "reward": 256}
ON_GPU = {"train": 512, "imitate": 512, "forecast": 64, "reward": 512}
pytestmark = pytest.mark.slow


class Announced(Exception):
    """Ends a job before its training, with the config and the notes that its result would have."""


@pytest.fixture
def begun(monkeypatch):
    def announce(config, notes, *rest):
        raise Announced(config, notes)

    def begin(command, platform, out):
        monkeypatch.setattr(jax, "default_backend", lambda: platform)
        monkeypatch.setattr(f"fmrl_jax.commands.{command}.run.announce", announce)
        with pytest.raises(Announced) as caught:
            JOBS[command](out)
        config, notes = caught.value.args
        return config.batch_size, [note for note in notes if "accelerator" in note]

    return begin


@pytest.mark.parametrize("command", JOBS)
def test_a_folder_keeps_its_sizes_on_another_device(command, begun, tmp_path):
    envs = {"train": " and --num-envs 16", "imitate": " and --num-envs 8"}.get(command, "")
    large = ON_GPU[command], [f"Chosen for an accelerator: --batch-size {ON_GPU[command]}{envs}."]
    for platform in ("gpu", "cpu"):
        assert begun(command, platform, tmp_path / "large") == large
    for platform in ("cpu", "gpu"):
        assert begun(command, platform, tmp_path / "small") == (ON_CPU[command], [])

    # The first release recorded no choice, and had fixed defaults for forecast and reward.
    record = json.loads((path := tmp_path / "small" / "config.json").read_text())
    del record["resolved"]
    record["config"]["batch_size"] = None if envs else ON_CPU[command]
    path.write_text(json.dumps(record))
    assert begun(command, "gpu", tmp_path / "small") == (ON_CPU[command], [])
