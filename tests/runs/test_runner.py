from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmrl_jax import InputError, Learner
from fmrl_jax.envs.time_limit import episodic
from fmrl_jax.runs import Run, grid, train
from fmrl_jax.runs.checkpoints import read_arrays, write_arrays
from fmrl_jax.runs.sharding import Layout
from tests.probes import Slider

TARGET = np.array([1.0, -2.0], np.float32)


class Descent:
    """Moves a share of the way to the data, and makes a random walk beside."""

    def __init__(self):
        self.traces = 0

    def init(self, key, hparams, data):
        return {"key": key, "x": jnp.zeros(2), "walk": jnp.zeros(()), "empty": jnp.zeros(0)}

    def step(self, state, hparams, data):
        self.traces += 1
        key, draw = jax.random.split(state["key"])
        x = state["x"] + hparams["rate"] * (data - state["x"])
        return state | {"key": key, "x": x, "walk": state["walk"] + jax.random.normal(draw)}, {
            "x": x[0]
        }

    def export(self, state):
        return np.append(state["x"], state["walk"])


@dataclass(frozen=True)
class Counters:
    """Member i counts in steps of i."""

    members: int
    member_axes: ClassVar = (0, 0, None)

    def init(self, key, hparams, data):
        return jnp.arange(self.members), jnp.zeros(self.members, int), jnp.zeros((), int)

    def step(self, state, hparams, data):
        strides, counts, steps = state
        return (strides, counts + strides, steps + 1), {"stride": strides}

    def validate(self, state, hparams, data):
        return state, {"stopped": jnp.full(len(state[0]), state[2] >= hparams["enough"])}

    def export(self, state):
        return state[1].tolist()


class Killed(Exception):
    pass


def test_a_sweep_is_one_program_and_each_run_is_as_it_would_be_alone():
    learner, runs = Descent(), grid([0], sweep={"rate": [0.1, 0.2, 0.3]})
    assert isinstance(learner, Learner)
    training = train(learner, TARGET, runs, steps=7, log_every=3)
    assert learner.traces == 1
    assert training.history["step"][:, 0].tolist() == [3, 6, 7]
    for run, model, last in zip(runs, training.models, training.history["x"][-1], strict=True):
        np.testing.assert_allclose(
            model[:2], TARGET * (1 - (1 - run.hparams["rate"]) ** 7), rtol=1e-5
        )
        assert last == pytest.approx(model[0])
    (alone,) = train(learner, TARGET, runs[2:], steps=7, devices=jax.devices()[:1]).models
    np.testing.assert_allclose(alone, training.models[2], rtol=1e-5)


def test_seeds_differ_and_a_diverged_run_harms_no_other():
    runs = [Run(0, {"rate": 0.5}), Run(1, {"rate": 0.5}), Run(0, {"rate": 1e30})]
    training = train(Descent(), TARGET, runs, steps=40, log_every=10)
    assert training.statuses == ["finished", "finished", "diverged"]
    np.testing.assert_allclose(training.models[1][:2], TARGET)
    assert training.models[0][2] != training.models[1][2]


@pytest.mark.parametrize(("members", "runs"), [(3, 1), (4, 1), (3, 3)])
def test_members_that_do_not_divide_among_the_devices_are_padded_unseen(members, runs):
    training = train(
        Counters(members), None, grid(range(runs), {"enough": 4}), steps=99, log_every=2
    )
    assert training.models == [[4 * member for member in range(members)]] * runs
    np.testing.assert_allclose(training.history["stride"], (members - 1) / 2)


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([1, 2]))
def test_the_layout_shares_the_work(runs, members, count):
    shape = Layout.choose(runs, members, jax.devices("cpu")[:count]).mesh.shape
    busiest = -(-runs // shape["runs"]) * -(-members // shape["members"])
    assert busiest == min(-(-runs // count) * members, runs * -(-members // count))


def test_resuming_gives_the_unbroken_numbers_and_log(tmp_path):
    learner, runs = Descent(), grid([0, 1, 2], {"rate": 0.1})
    options = {"steps": 10, "log_every": 2, "checkpoints": tmp_path, "checkpoint_every": 0}

    def die(log):
        if log["step"][0] == 6:
            raise Killed

    with pytest.raises(Killed):
        train(learner, TARGET, runs, on_log=die, **options)
    (tmp_path / "8.orbax-checkpoint-tmp").mkdir()  # what a kill during a save leaves
    logs = []
    resumed = train(learner, TARGET, runs, on_log=logs.append, **options)
    unbroken = train(learner, TARGET, runs, steps=10, log_every=2)
    assert (resumed.resumed_steps, unbroken.resumed_steps) == (6, 0)
    np.testing.assert_array_equal(resumed.models, unbroken.models)
    np.testing.assert_equal(resumed.history, unbroken.history)
    assert [log["step"][0] for log in logs] == [2, 4, 6, 8, 10]
    assert [path.name for path in tmp_path.iterdir()] == ["10"]

    with pytest.raises(InputError, match="other sizes"):
        train(learner, TARGET, runs[:2], **options)
    for path in tmp_path.rglob("*"):
        if path.is_file():
            path.write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        train(learner, TARGET, runs, **options)


def test_a_state_that_starts_from_python_numbers_compiles_one_chunk(caplog):
    class Loose(Descent):
        def init(self, key, hparams, data):
            return super().init(key, hparams, data) | {"walk": jnp.full((), 0.0)}

    with jax.log_compiles():
        train(Loose(), TARGET, [Run(0, {"rate": 0.5})], steps=3, log_every=1)
    assert caplog.text.count("Compiling jit(chunk)") == 1


@dataclass(frozen=True)
class Scaled:
    """``Descent`` toward a multiple of the data."""

    factor: float = 1.0
    init, export = Descent.init, Descent.export

    def step(self, state, hparams, data):
        x = state["x"] + hparams["rate"] * (self.factor * data - state["x"])
        return state | {"x": x}, {"x": x[0]}


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"runs": [Run(1, {"rate": 0.1})]}, "other seeds"),
        ({"runs": [Run(0, {"rate": 0.2})]}, "other hparams"),
        ({"data": TARGET + np.float32([0, 1e-6])}, "other data"),
        ({"learner": Scaled(2.0)}, "other settings or code"),
        ({"learner": Descent()}, "other settings or code"),
        ({"steps": 3}, "after 4 steps"),
    ],
)
def test_another_training_s_checkpoints_are_refused_and_left_whole(tmp_path, change, phrase):
    first = {"learner": Scaled(), "data": TARGET, "runs": [Run(0, {"rate": 0.1})], "steps": 4}
    train(**first, checkpoints=tmp_path)
    with pytest.raises(InputError, match=phrase):
        train(**first | change, checkpoints=tmp_path)
    longer = train(**first | {"learner": Scaled(), "steps": 6}, checkpoints=tmp_path)
    assert longer.resumed_steps == 4
    np.testing.assert_allclose(longer.models[0][:2], TARGET * (1 - 0.9**6), rtol=1e-5)


class Listing(Scaled):
    hparam_names = ("rate", "spare")

    def init(self, key, hparams, data):
        return Scaled.init(self, key, hparams, data) | {"walk": hparams.get("start", 0.0)}

    def step(self, state, hparams, data):
        return jax.jit(super().step)(state, hparams, data)


def test_a_misspelt_hparam_is_refused_or_warned_of_but_not_one_that_is_used():
    with pytest.raises(InputError, match="'spar'\\. Did you mean 'spare'"):
        train(Listing(), TARGET, [Run(0, {"rate": 0.1, "spar": 1.0})], steps=1)
    given = {"rate": 0.1, "spare": 1.0, "start": 3.0}
    assert train(Listing(), TARGET, [Run(0, given)], steps=1).models[0][2] == 3
    with pytest.warns(UserWarning, match="never uses the hparams 'spare', 'start'"):
        train(Scaled(), TARGET, [Run(0, given)], steps=1)
    with pytest.raises(InputError, match="different hparams"):
        train(Scaled(), TARGET, [Run(0, given), Run(0, {"rate": 0.1})], steps=1)


class Stepper:
    """Pushes a task on. With a ``wrapper``, its state is that of today's learners."""

    def __init__(self, wrapper):
        self.env = wrapper(Slider())

    def init(self, key, hparams, data):
        return self.env.reset(key)[0], jnp.zeros(())

    def step(self, state, hparams, data):
        task, step = self.env.step(jax.random.key(0), state[0], -jnp.ones(1))
        return (task, state[1] + step.next_observation[0]), {"reward": step.reward}

    def export(self, state):
        return state[1]


def test_a_first_format_checkpoint_of_an_own_task_resumes_inside_a_time_limit(tmp_path):
    train(Stepper(lambda env: env), None, steps=3, checkpoints=tmp_path)
    arrays = read_arrays(tmp_path / "3")
    del arrays["identity"]
    write_arrays(tmp_path / "3", arrays)
    resumed = train(Stepper(episodic), None, steps=5, checkpoints=tmp_path)
    assert resumed.resumed_steps == 3
    assert resumed.models == pytest.approx(train(Stepper(episodic), None, steps=5).models)
