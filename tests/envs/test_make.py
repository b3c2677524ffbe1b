import subprocess
import sys

import jax
import numpy as np
import pytest

from fmrl_jax.envs import make_env
from fmrl_jax.errors import InputError


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("cartpole", {}, "Choose cartpole-swingup, halfcheetah"),
        ("pendulum", {"noise": -0.1}, "share of each observation's range"),
        ("pendulum", {"noise": np.nan}, "share of each observation's range"),
        ("hopper", {"physics": "bullet"}, "'mjx' or 'mujoco'"),
        ("missing.xml", {}, "no MJCF file missing.xml"),
        ("brax:unicorn", {}, "Choose one of ant"),
        pytest.param("brax:swimmer", {}, "does not work", marks=pytest.mark.long),
        ("brax:ant", {"physics": "mujoco"}, "MJX only"),
    ],
)
def test_an_unusable_task_is_refused(task, settings, message):
    with pytest.raises(InputError, match=message):
        make_env(task, **settings)


def test_an_action_of_another_shape_is_refused():
    env, key = make_env("pendulum"), jax.random.key(0)
    with pytest.raises(InputError, match=r"\(2,\), and the task takes \(1,\)"):
        env.step(key, env.reset(key)[0], np.zeros(2))


@pytest.mark.slow
@pytest.mark.long
def test_importing_is_light_and_making_tasks_is_silent(tmp_path):
    script = """
import sys
import jax
from fmrl_jax.envs import make_env
from fmrl_jax.envs.make import is_task

assert is_task("hopper") and not {"mujoco", "brax"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # JAX refuses this once a backend has started.
make_env("brax:halfcheetah")
make_env("halfcheetah")
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert not list(tmp_path.iterdir())
