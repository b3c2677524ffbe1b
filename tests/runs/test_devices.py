"""The runner on more devices than the other tests have."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import EnsembleLearner, TrainingData
from fmrl_jax.runs import grid, train, waves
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


class Hoarder:
    """A state of a megabyte, which says on resuming how many devices it is spread over."""

    def init(self, key, hparams, data):
        return jnp.full(250_000, jax.random.uniform(key))

    def step(self, state, hparams, data):
        return state + 1, {"first": state[0]}

    def resume(self, state, hparams, data):
        return state.at[1].set(jax.lax.axis_size("runs"))

    def export(self, state):
        return state[:2].tolist()


def compare_the_waves_of_eight_devices_with_those_of_one():
    memory, held = 20_500_000, []
    waves.device_memory = lambda device: memory

    def longest_wave(devices, **options):
        sizes = []

        def on_log(log):
            sizes.append(len(log["run"]))
            shards = [x.data for one in jax.live_arrays() for x in one.addressable_shards]
            first = {x.unsafe_buffer_pointer(): x.nbytes for x in shards if x.device == devices[0]}
            held.append(sum(first.values()))

        runs = grid(range(160))
        found = train(Hoarder(), None, runs, on_log=on_log, devices=devices, **options)
        return max(sizes), np.array(found.models)

    one, alone = longest_wave(jax.devices()[:1], steps=2)
    with tempfile.TemporaryDirectory() as folder:
        eight, _ = longest_wave(jax.devices(), steps=1, checkpoints=folder)
        _, resumed = longest_wave(jax.devices(), steps=2, checkpoints=folder)
    print(f"A wave holds {one} runs on one device, and {eight} on eight.")
    assert one > 1
    assert eight >= 7 * one
    assert max(held) <= memory / 2
    np.testing.assert_array_equal(resumed[:, 0], alone[:, 0])
    np.testing.assert_array_equal(resumed[:, 1], 8 + 1)


def on_eight_devices(comparison):
    done = subprocess.run(
        [sys.executable, __file__, comparison.__name__],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    print(done.stdout)


@pytest.mark.slow
def test_eight_devices_give_the_numbers_of_one_with_no_stray_transfer_or_compiling():
    on_eight_devices(compare_eight_devices_with_one)


@pytest.mark.slow
def test_eight_devices_hold_seven_times_the_runs_of_one_and_none_holds_more_than_its_share():
    on_eight_devices(compare_the_waves_of_eight_devices_with_those_of_one)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
