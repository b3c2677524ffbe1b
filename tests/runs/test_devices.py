"""The runner with a real learner, on more devices than the other tests have."""

import os
import subprocess
import sys
from contextlib import ExitStack

import jax
import numpy as np
import pytest

from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import EnsembleLearner, TrainingData
from fmrl_jax.runs import grid, train
from fmrl_jax.runs.stopwatch import Stopwatch


def compare_eight_devices_with_one():
    random = np.random.default_rng(0)
    walks = load_trajectories({"observations": random.normal(size=(4, 50, 2)).cumsum(axis=1)})
    data = TrainingData.from_trajectories(walks, walks)
    learner = EnsembleLearner(members=4, hidden=(8,), loss_horizon=2, batch_size=8)
    runs = grid([0], sweep={"learning_rate": [1e-3, 1e-2]})

    def guarded(devices):
        """From the end of the first chunk to that of the last, shorter one."""
        compiling = []

        def on_log(log):
            if log["step"][0] == 4:
                compiling.append(guards.enter_context(Stopwatch()))
                guards.enter_context(jax.transfer_guard("disallow"))
                used.append(max(len(one.sharding.device_set) for one in jax.live_arrays()))
            elif log["step"][0] == 14:
                guards.close()

        with ExitStack() as guards:
            found = train(
                learner, data, runs, steps=14, log_every=4, on_log=on_log, devices=devices
            )
        assert compiling[0].timing()["compile_s"] == 0
        return found.history, [model.params for model in found.models]

    used = []
    one, eight = guarded(jax.devices()[:1]), guarded(jax.devices())
    assert used == [1, 8]
    assert one[0]["loss"][-1, 0] != one[0]["loss"][-1, 1]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), one, eight)


@pytest.mark.slow
def test_eight_devices_give_the_numbers_of_one_with_no_stray_transfer_or_compiling():
    done = subprocess.run(
        [sys.executable, __file__],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    compare_eight_devices_with_one()
