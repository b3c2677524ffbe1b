"""An accelerator's programs never wait for the host, and learn what the CPU's learn."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.mlir import ir

from fmrl_jax.agents import (
    Batches,
    DqnLearner,
    InContextBatches,
    ModelBatches,
    MpcLearner,
    OfflineData,
    OfflineLearner,
    OnlineEnsemble,
    PetsLearner,
    SacLearner,
    prepare_agent,
)
from fmrl_jax.agents.ppo import PpoLearner
from fmrl_jax.agents.tdmpc import TdmpcLearner
from fmrl_jax.data import load_trajectories
from fmrl_jax.data.windows import Past
from fmrl_jax.dynamics import EnsembleLearner, TrainingData
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.imitation import OnlineImitationLearner, load_demonstrations
from fmrl_jax.incontext import ContextKernel, ContextLinear
from fmrl_jax.incontext.context_fit import ContextFit
from fmrl_jax.planning import cem
from fmrl_jax.rewards.learner import RewardLearner, RowData, Rows
from fmrl_jax.runs import grid, programs, train
from tests.probes import Probe, Slider

KEY = jax.random.key(0)
AGENT = {"hidden": (8,), "batch_size": 8}
ONLINE = {"random_steps": 26, "buffer_size": 80, "num_envs": 2}
SEARCH = {"horizon": 2, "planner": partial(cem, candidates=8)}
MEMBERS = EnsembleLearner(members=2, hidden=(8,), batch_size=8)
MODEL = OnlineEnsemble(learner=MEMBERS, refit_every=6, steps=3)
CHOICE = Probe(lambda cue, step, action: cue * action, length=3, discrete=True)
pytestmark = pytest.mark.slow


def played(env):
    return collect_episodes(env, KEY, episodes=8)


def offline():
    recorded = load_trajectories(played(Slider()))
    model = MEMBERS.export(MEMBERS.init(KEY, {}, TrainingData.from_trajectories(*[recorded] * 2)))
    data = OfflineData.from_trajectories(recorded, [model], [-1.0], [1.0])
    return OfflineLearner(branches=80, branch_length=4, **AGENT), data


def imitator(env):
    learner = OnlineImitationLearner(env=env, **ONLINE, **AGENT)
    return learner, load_demonstrations(played(env), env.spec).buffer


def implicit_reward():
    rows = Rows(*np.random.default_rng(0).normal(size=(2, 64, 2)).astype(np.float32))
    return RewardLearner(hidden=(), batch_size=64), RowData(rows, rows)


def mpc():
    sizes = {"context": 24, "refit_every": 6, **SEARCH, **ONLINE}
    return MpcLearner(env=make_env("pendulum"), model=ContextLinear(), **sizes), None


def sac(**settings):
    return SacLearner(env=Slider(), **ONLINE, **AGENT, **settings), None


LEARNERS = {
    "sac": sac,
    "mbpo": lambda: sac(batches=ModelBatches(model=MODEL, branches=300, branch_length=6)),
    "dqn": lambda: (DqnLearner(env=CHOICE, updates=0.75, **ONLINE, **AGENT), None),
    "pets": lambda: (PetsLearner(env=Slider(), model=MODEL, **SEARCH, **ONLINE), None),
    "tdmpc": lambda: (TdmpcLearner(env=Slider(), latent=8, candidates=8, **ONLINE, **AGENT), None),
    "ppo": lambda: (PpoLearner(env=CHOICE, num_envs=2, rollout_steps=4, minibatches=2), None),
    "offline": offline,
    "iq": lambda: imitator(Slider()),
    "discrete iq": lambda: imitator(CHOICE),
    "mpc": mpc,
    "dicl-sac": lambda: sac(batches=InContextBatches(model=None, context=5), update_every=5),
    "implicit reward": implicit_reward,
}


def cases(names, quick):
    return [x if x in quick else pytest.param(x, marks=pytest.mark.long) for x in names]


def waits(module):
    """The conditionals of a lowered program, and its loops that do not count to a constant."""
    found = []

    def is_constant(value):
        return isinstance(value, ir.OpResult) and value.owner.name == "stablehlo.constant"

    def counts(loop):
        condition, body = (region.blocks[0] for region in loop.regions)
        test = list(condition.operations)[-1].operands[0].owner
        if getattr(test, "name", None) != "stablehlo.compare" or not is_constant(test.operands[1]):
            return False
        if not isinstance(test.operands[0], ir.BlockArgument):
            return False
        place = test.operands[0].arg_number
        step = list(body.operations)[-1].operands[place].owner
        adds = step.name == "stablehlo.add" and step.operands[0] == body.arguments[place]
        return adds and is_constant(step.operands[1]) and is_constant(loop.operands[place])

    def visit(operation):
        name = operation.name.removeprefix("stablehlo.")
        if name in ("case", "if") or (name == "while" and not counts(operation)):
            found.append(name)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def lowered_for_cuda(program, *arguments):
    return program.trace(*arguments).lower(lowering_platforms=("cuda",)).compiler_ir()


@pytest.fixture
def waits_in_training(monkeypatch):
    """Goes through a training without running it, and lists the waits in all its programs."""
    sharded, lowered = programs._sharded, []

    class Unrun:
        def __init__(self, *arguments, **options):
            self.program, self.result = sharded(*arguments, **options), None
            self.eval_shape = self.program.eval_shape

        def __call__(self, *arguments):
            if self.result is None:
                lowered.append(waits(lowered_for_cuda(self.program, *arguments)))
                self.result = jax.tree.map(blank, self.eval_shape(*arguments))
            return self.result

    def blank(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return (jnp if is_key else np).zeros(leaf.shape, leaf.dtype)

    def find(learner, data, steps, runs):
        with monkeypatch.context() as patch:
            patch.setattr(programs, "_sharded", Unrun)
            patch.setattr(programs, "_shared_programs", programs.Programs)
            train(learner, data, runs, steps=steps, log_every=20, wave_size=len(runs))
        assert len(lowered) > 1
        found = [wait for own in lowered for wait in own]
        lowered.clear()
        return found

    return find


def test_what_counts_as_a_wait():
    def found(function):
        return waits(lowered_for_cuda(jax.jit(function), 3))

    assert found(lambda n: jax.lax.fori_loop(0, 5, lambda _, x: x * n, 1)) == []
    assert found(lambda n: jax.lax.fori_loop(0, n, lambda _, x: x * 2, 1)) == ["while"]
    assert found(lambda n: jax.lax.fori_loop(n, 5, lambda _, x: x * 2, 1)) == ["while"]
    assert found(lambda n: jax.lax.while_loop(lambda x: x < 9, lambda x: x + n, 0)) == ["while"]
    assert found(lambda n: jax.lax.cond(n > 1, lambda: n, lambda: -n)) == ["case"]


@pytest.mark.parametrize("algorithm", ["sac", "mbpo"])
def test_no_program_of_an_agent_on_the_pendulum_waits(algorithm, pretend, waits_in_training):
    pretend("gpu")
    setup = prepare_agent(algorithm, "pendulum", steps=70, random_steps=10)
    assert waits_in_training(setup.learner, None, setup.steps, grid([0], setup.hparams)) == []


@pytest.mark.long
def test_the_programs_of_a_cpu_would_wait(waits_in_training):
    # For the chunk's length, the random steps, the restarts and the count of updates.
    assert sorted(waits_in_training(*sac(), 30, grid([0]))) == ["case", "while", "while", "while"]


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["sac", "dqn", "pets", "offline", "iq", "discrete iq", "mpc", "tdmpc", "ppo"]
)
def test_no_program_of_several_runs_waits(name, pretend, waits_in_training):
    learner, data = LEARNERS[name]()
    pretend("gpu")
    assert waits_in_training(learner, data, 30, grid(range(4))) == []


def test_rare_work_stays_rare():
    learner = prepare_agent("mbpo", "pendulum").learner
    work = Counter(learner.phases(step, None)[1].name[1] for step in range(1199))
    # The updates, and whether the model is fitted and rolled out. A step of 200 is the last random.
    assert work == {
        (0, (False, False)): 199,
        (10, (True, True)): 20,
        (10, (False, True)): 480,
        (10, (False, False)): 500,
    }


def arrays(training):
    def plain(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf, float)

    return jax.tree.leaves(jax.tree.map(plain, (training.states, training.history)))


@pytest.mark.parametrize("name", cases(LEARNERS, quick=["dqn"]))
def test_an_accelerator_s_schedule_learns_what_the_cpu_s_does(name, pretend, tmp_path):
    """It also resumes from the CPU's checkpoint, in the middle of the random steps."""
    (learner, data), options = LEARNERS[name](), {"runs": grid([0]), "log_every": 10}
    whole = train(learner, data, steps=30, **options)
    train(learner, data, steps=10, checkpoints=tmp_path, **options)
    pretend("gpu")
    with pytest.MonkeyPatch.context() as patch:
        # On another real device, a checkpoint's record of the learner's code is not compared.
        patch.setattr("fmrl_jax.runs.runner.identify", lambda *_: {})
        if name in ("mpc", "tdmpc"):  # Planning on so few rows would magnify a batch's rounding.
            patch.setattr("fmrl_jax.backend.batching.on_cpu", lambda: True)
        static = train(learner, data, steps=30, checkpoints=tmp_path, **options)
    assert (static.resumed_steps, static.statuses) == (10, ["finished"])
    for ours, theirs in zip(arrays(static), arrays(whole), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=2e-4)


@pytest.mark.long
@pytest.mark.parametrize("model", [ContextLinear(), ContextKernel()])
def test_fits_to_contexts_go_side_by_side_and_predict_the_same(model, pretend):
    def predict(rows, actions):
        past = Past(rows, actions, np.ones(len(rows), bool))
        fit = ContextFit.fit(model, past, 2)
        return fit.predictor(model, KEY, past, rows[-1], actions[:2])(actions[:2])

    def loops_and_forecasts():
        program = jax.jit(jax.vmap(lambda *context: predict(*context))).lower(*contexts)
        return program.as_text().count("stablehlo.while"), program.compile()(*contexts)

    actions, noise = np.random.default_rng(0).normal(size=(2, 3, 80, 1)).astype(np.float32)
    contexts = actions.cumsum(axis=1) - actions + 0.3 * noise, actions
    in_turn, expected = loops_and_forecasts()
    pretend("gpu")
    together, found = loops_and_forecasts()
    assert together <= in_turn - 2
    np.testing.assert_allclose(found, expected, atol=0.03)  # A tenth of the noise.


def test_a_subclass_that_reads_the_count_of_steps_keeps_its_own_step():
    @dataclass(frozen=True, kw_only=True)
    class Counting(ModelBatches):
        def advance(self, key, state, hparams, env, replay, actor, since):
            return state, {"since": since}

    class Stepping(PetsLearner):
        def step(self, state, hparams, data):
            return state, {}

    class Sampling(Batches):
        def sample(self, key, state, replay, size):
            return replay.sample(key, 2 * size)

    def is_scheduled(learner):
        return programs.Programs(learner, cpu=False).has_phases(None)

    learner, _ = sac(update_every=2)
    assert is_scheduled(replace(learner, batches=Sampling()))
    assert not is_scheduled(replace(learner, batches=Counting()))
    assert is_scheduled(PetsLearner(env=Slider()))
    assert not is_scheduled(Stepping(env=Slider()))
