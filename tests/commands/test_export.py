import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import scipy.io
from flax import struct

import fmrl_jax
from fmrl_jax import InputError, call_host, jobs
from fmrl_jax.agents.networks import Encoder, Network
from fmrl_jax.agents.policies import Actor, QPolicy
from fmrl_jax.cli import main
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import GRU, MLP, Simulation, StateSpace
from fmrl_jax.planning import MPC, tracking_controller
from tests.own_networks import Residual
from tests.systems import GAINS, LAGS, lags_data, lags_ensemble, lags_log, spring, untrained, wheel

KEY = jax.random.key(0)
long = pytest.mark.long
WITHOUT_JAX = """
import json, sys
sys.modules["jax"] = sys.modules["fmrl_jax"] = None
import numpy as np, onnxruntime
start, step = (onnxruntime.InferenceSession(x) for x in ("m.start.onnx", "m.onnx"))
rows, actions = (np.array(x, np.float32) for x in json.load(sys.stdin))
given = {"observations": rows, "actions": actions[: len(rows) - 1]}
(state,), path = start.run(None, {x.name: given[x.name] for x in start.get_inputs()}), []
for action in actions[len(rows) - 1 :]:
    state, observation, *_ = step.run(None, {"state": state, "action": action})
    path.append(observation.tolist())
print(json.dumps(path))
"""


def runner(path):
    if path.suffix == ".stablehlo":
        exported = jax.export.deserialize(bytearray(path.read_bytes()))
        return lambda **given: exported.call(*given.values())
    session = onnxruntime.InferenceSession(path)
    return lambda **given: session.run(None, {k: np.asarray(x) for k, x in given.items()})


def wheel_data():
    return load_trajectories(wheel(2, 150), angles=["angle"], discrete=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "make"),
    [
        (StateSpace(delays=(2, 0), integrators=(1,), history=8), lambda: lags_data(level=20.0)),
        pytest.param(MLP(history=4), wheel_data, marks=long),
        pytest.param(MLP(gaussian=True), lambda: load_trajectories(spring(2, 150)), marks=long),
        pytest.param(GRU(hidden=4), lags_data, marks=long),
        pytest.param(Residual(), lags_data, marks=long),
    ],
)
def test_a_model_runs_in_onnxruntime_without_jax_as_it_does_here(tmp_path, network, make):
    model = untrained(network, data := make())
    fmrl_jax.export(model, tmp_path / "m.onnx")
    rows, actions = data.observations[: network.history], data.actions[: network.history + 99]
    given = json.dumps([rows.tolist(), actions.tolist()])
    command = [sys.executable, "-c", WITHOUT_JAX]
    found = json.loads(subprocess.check_output(command, input=given.encode(), cwd=tmp_path))
    paths = [model.member(x).forecast(KEY, rows, actions, horizon=100).mean for x in (0, 1)]
    angles = model.coordinates.is_angle
    errors = (
        sum(np.where(angles, (x + np.pi) % (2 * np.pi) - np.pi, x) for x in found - np.array(paths))
        / 2
    )
    assert np.abs(errors / data.observations.std(axis=0)).max() < 1e-4


@pytest.mark.parametrize("ending", [pytest.param("onnx", marks=long), "stablehlo"])
def test_a_controller_closes_the_same_loop_from_a_memory_of_zeros(tmp_path, ending):
    policy = tracking_controller(lags_ensemble(), "y", rate_limits=0.1, limits={"z": (-0.2, None)})
    ((_, shapes),) = fmrl_jax.export(policy, path := tmp_path / f"loop.{ending}").items()
    assert list(shapes["inputs"]) == ["observation", "reference", "inputs", "applied", "memory"]
    act, theirs, ours = runner(path), np.zeros(shapes["inputs"]["memory"], "f"), policy.reset(KEY)
    state, told = np.zeros(2), {"reference": [1.0], "inputs": [0.3], "applied": [np.nan]}
    told = {name: np.float32(values) for name, values in told.items()}
    for t in range(40):
        reading = np.float32(state + (np.nan if t == 9 else 0))
        action, theirs, *_, missing = act(observation=reading, **told, memory=theirs)
        ours, wanted = policy.act(KEY, ours, reading, **told)
        assert (action[0], missing[0]) == (pytest.approx(float(wanted[0]), abs=2e-3), t == 9)
        state = LAGS * state + GAINS @ [action[0], 0.3]
    assert state[1] == pytest.approx(-0.2, abs=0.02)


@pytest.mark.slow
def test_an_actor_and_a_greedy_policy_take_only_the_observation(tmp_path):
    network = Network.create(KEY, Encoder.create(("a", "b"), ("b",), 1.0, 2.0), (8,), 4)
    network = network.replace(
        params=jax.tree.map(
            lambda x: jnp.sin(x + jnp.arange(x.size).reshape(x.shape)), network.params
        )
    )
    for policy in (Actor(network, jnp.zeros(2), jnp.array([1.0, 5.0])), QPolicy(network)):
        fmrl_jax.export(policy, tmp_path / "policy.onnx")
        for row in np.random.default_rng(0).normal(0, 3, (5, 2)).astype("f"):
            (found,) = runner(tmp_path / "policy.onnx")(observation=row)
            np.testing.assert_allclose(found, policy.act(KEY, None, row)[1], atol=1e-5)


def test_a_random_planner_is_refused_as_onnx_and_takes_a_seed_as_stablehlo(tmp_path):
    simulation = Simulation(lags_ensemble(members=1), lambda a, b, c: -(c[0] ** 2))
    policy = MPC(simulation, -jnp.ones(1), jnp.ones(1), 3)
    with pytest.raises(InputError, match="draws random numbers"):
        fmrl_jax.export(policy, tmp_path / "mpc.onnx")
    assert not list(tmp_path.iterdir())
    fmrl_jax.export(policy, tmp_path / "mpc.stablehlo")
    row, weather = np.float32([0.1, 0]), np.float32([0.2])
    given = {
        "observation": row,
        "inputs": weather,
        "memory": np.zeros(7, "f"),
        "seed": np.uint32(0),
    }
    wanted = policy.act(KEY, policy.reset(KEY), row, inputs=weather)[1]
    np.testing.assert_allclose(runner(tmp_path / "mpc.stablehlo")(**given)[0], wanted, atol=1e-5)


def test_a_policy_that_calls_python_is_refused_with_the_reason(tmp_path):
    class OnTheHost(struct.PyTreeNode):
        def reset(self, key):
            return None

        def act(self, key, memory, observation):
            return None, call_host(np.negative, observation, observation)

    with pytest.raises(InputError, match="an example"):
        fmrl_jax.export(OnTheHost(), tmp_path / "own.stablehlo")
    with pytest.raises(InputError, match="calls back into Python"):
        fmrl_jax.export(OnTheHost(), tmp_path / "own.stablehlo", observation=np.ones(2))


def test_the_command_writes_a_linearisation_and_refuses_what_does_not_fit(tmp_path, capsys):
    fmrl_jax.save(lags_ensemble(), folder := tmp_path / "model")
    out = tmp_path / "plant.MAT"
    assert main(["export", str(folder), "--out", str(out), "--at", "y=0.5", "d=0.4"]) == 0
    found = scipy.io.loadmat(out, simplify_cells=True)
    np.testing.assert_allclose(found["B"], GAINS, atol=1e-6)
    np.testing.assert_allclose(found["action"], [0.15, 0.4], atol=1e-4)
    assert (found["dt"], list(found["action_names"])) == (1, ["u", "d"])
    for flags, message in {
        "--out m.csv": "ends in .onnx, .stablehlo or .mat",
        "--out m.onnx --format mat": "must end in .mat",
        "--format mat --at y": "Write COL=X",
        "--at y=1": "serves only a linearisation",
        "--paths": "serves only a policy",
        "--member 2": "--member is 2",
    }.items():
        assert main(["export", str(folder), *flags.split()]) == 2
        assert message in capsys.readouterr().err


@long
def test_from_a_log_to_a_loop_and_a_file(tmp_path):
    sizes = {"network": "state-space", "order": 2, "steps": 10, "horizon": 20}
    fitted = jobs.fit(
        jobs.FitConfig(actions=("u",), inputs=("d",), out=tmp_path / "fit", **sizes), lags_log(2000)
    )
    page = (tmp_path / "fit" / "report.html").read_text()
    assert all(x in page for x in ("Step responses", "Bode plot", "<dt>Measured inputs</dt><dd>d<"))
    config = jobs.ControlConfig(
        fitted["out"], track=("y",), rate_limits=(0.2,), out=tmp_path / "loop"
    )
    result = jobs.control(config)
    assert "simulation against 2 members of the model that it does not plan in" in result["verdict"]
    assert result["runs"][0]["metrics"]["iae"] < result["baselines"]["pi"]["iae"]
    assert jobs.control(config)["runs"] == result["runs"]
    policy, state = fmrl_jax.load(result["out"]), np.zeros(2)
    memory = policy.reset(KEY)
    for _ in range(100):
        memory, action = policy.act(KEY, memory, state, reference=0.5, inputs=0.2)
        state = LAGS * state + GAINS @ [action[0] + 0.1, 0.2]
    assert state[0] == pytest.approx(0.5, abs=2e-3)
    written = jobs.export(jobs.ExportConfig(result["out"], paths=True, out=tmp_path / "a.onnx"))
    assert written["files"][written["out"]]["inputs"]["reference"] == [policy.horizon, 1]
    about = onnxruntime.InferenceSession(written["out"]).get_modelmeta().custom_metadata_map
    assert json.loads(about["tracked"]) == ["y"]


def test_an_example_observation_is_refused_for_a_model(tmp_path):
    with pytest.raises(InputError, match="`observation` serves only a policy"):
        fmrl_jax.export(lags_ensemble(), tmp_path / "a.stablehlo", observation=[0.0, 0.0])
