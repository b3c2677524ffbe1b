"""The hot paths at fixed sizes, through the code that the commands run.

A saved result is compared by a case's name and batch size, so other sizes need another name.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np
import optax

from fmrl_jax.agents import SacLearner, prepare_agent
from fmrl_jax.bridge import call_host
from fmrl_jax.commands.bench import gaussian_task
from fmrl_jax.commands.bench.measuring import Calls, Updates
from fmrl_jax.data import Steps, load_trajectories
from fmrl_jax.dynamics import EnsembleLearner, Simulation, TrainingData
from fmrl_jax.envs import make_env, rollout
from fmrl_jax.envs.lanes import CHUNK_STEPS, play_chunks
from fmrl_jax.envs.rollouts import RandomPolicy
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.planning import MPC, cem
from fmrl_jax.runs import Run, grid
from fmrl_jax.transforms import PCA

OBSERVATIONS, ACTIONS = 17, 6  # HalfCheetah's
PETS_HIDDEN, WIDE_HIDDEN = (200,) * 4, (256, 256)
PLANNING = {"rounds": 5, "horizon": 15, "particles": 5, "members": 5}
PCA_ROWS = 300
SAC_PASSES = 16
"""A layer's products in an update: 3 for the target, 6 for the critics and 7 for the actor."""
LOOP_STEPS = 20
"""The steps of a rollout or of a bilevel solve, and the calls of the bridge, in one program."""
_ONE_RUN = (Run(0, {"beta": 0.75, "learning_rate": 1e-3}),)


def physics(batch: int, task: str = "cartpole-swingup") -> Calls:
    env = make_env(task, auto_reset=False)
    spec, key = spec_of(env), jax.random.key(0)
    chunks = play_chunks(
        env, RandomPolicy(spec), key, num_envs=batch, max_steps=spec.max_steps, optimise=True
    )
    return Calls(next, (chunks,), CHUNK_STEPS)


def ensemble(batch: int, members: int = 8, precision: str = "float32") -> Updates:
    return _fitting(
        members=members, hidden=PETS_HIDDEN, loss="nll", batch_size=batch, precision=precision
    )


def multistep(batch: int) -> Updates:
    return _fitting(members=8, hidden=WIDE_HIDDEN, loss_horizon=10, batch_size=batch)


def sweep(batch: int, seeds: int = 4) -> Updates:
    """Eight runs for each seed, of one small network each."""
    runs = grid(range(seeds), sweep={"beta": [0.25, 0.5, 0.75, 1.0], "learning_rate": [3e-4, 1e-3]})
    return _fitting(runs, members=1, hidden=(64, 64), loss_horizon=4, batch_size=batch)


def simulate_and_train(batch: int) -> Calls:
    """Fresh rollouts, and as many updates on them as they have steps, without the host."""
    env, key = make_env("cartpole-swingup"), jax.random.key(0)
    learner, hparams = EnsembleLearner(loss_horizon=4, batch_size=batch), _ONE_RUN[0].hparams
    spec = spec_of(env)
    data = _random_data(len(spec.observation_names), len(spec.action_names), rewards=True)

    def one_round(state: Any, data: TrainingData) -> Any:
        steps = jax.vmap(lambda key: rollout(env, key, LOOP_STEPS))(jax.random.split(key, batch))
        data = data.with_steps(Steps.from_transitions(steps))
        return jax.lax.scan(lambda x, _: learner.step(x, hparams, data), state, length=LOOP_STEPS)

    state = jax.jit(learner.init)(key, hparams, data)
    return Calls(jax.jit(one_round), (state, jax.device_put(data)), LOOP_STEPS)


def pca(batch: int) -> Calls:
    rows = np.random.default_rng(0).standard_normal((batch, PCA_ROWS, OBSERVATIONS), np.float32)
    project = jax.vmap(lambda values: PCA.fit(values).transform(values))
    return Calls(jax.jit(project), (jax.device_put(rows),))


def planning(batch: int) -> Calls:
    def reward(observation: jax.Array, action: jax.Array, following: jax.Array) -> jax.Array:
        return following[0] - 0.1 * (action**2).sum()

    rounds, horizon, particles, members = PLANNING.values()
    key, bound = jax.random.key(0), np.ones(ACTIONS, np.float32)
    learner = EnsembleLearner(members=members, hidden=PETS_HIDDEN, loss="nll", rollout="sampled")
    model = learner.export(jax.device_get(jax.jit(learner.init)(key, {}, _random_data())))
    planner = partial(cem, candidates=batch, rounds=rounds)
    policy = jax.device_put(
        MPC(Simulation(model, reward), -bound, bound, horizon, planner, particles)
    )
    flops = 2 * _weights(learner) * rounds * batch * horizon * particles
    observation = np.zeros(OBSERVATIONS, np.float32)
    return Calls(MPC.act, (policy, key, policy.reset(key), observation), flops=flops)


def sac(batch: int, random_steps: int = 1, seeds: int = 1) -> Updates:
    learner = SacLearner(
        env=make_env("pendulum"),
        hidden=WIDE_HIDDEN,
        batch_size=batch,
        random_steps=random_steps,
        buffer_size=10**6,
    )
    flops = 2 * SAC_PASSES * batch * _products((4, *WIDE_HIDDEN, 1))
    return Updates(learner, None, grid(range(seeds)), seeds * flops)


def tdmpc(batch: int) -> Updates:
    """The default sizes of this device."""
    learner: Any = prepare_agent("tdmpc", "pendulum", batch_size=batch, random_steps=1).learner
    model = jax.eval_shape(learner.init, jax.random.key(0), {}, None).agent.model.params
    size = {
        name: sum(x.size for x in jax.tree.leaves(part) if x.ndim == 2)
        for name, part in model.items()
    }
    rollout, pair = size["dynamics"] + size["reward"], 2 * size["critics"] / learner.critics
    # For each window: the targets, the loss with its two gradients, and the prior's loss.
    update = learner.horizon * (size["encoder"] + size["prior"] + pair)
    update += 3 * (size["encoder"] + learner.horizon * (rollout + size["critics"]))
    update += 3 * size["prior"] + 2 * pair
    plan = learner.horizon * rollout + size["prior"] + pair
    return Updates(
        learner, None, [Run()], 2 * (batch * update + learner.rounds * learner.candidates * plan)
    )


def bilevel(batch: int) -> Calls:
    problem, policy, reward = gaussian_task.reward_problem()
    # It takes all its steps, so that the work is always the same.
    problem = replace(problem, inner_tolerance=0, linear_tolerance=0)
    solve = jax.jit(partial(problem.minimise, optimiser=optax.adam(1e-2), steps=LOOP_STEPS))
    rows = jax.device_put(gaussian_task.gaussian_rows(batch, 0))
    # A gradient takes three products for each weight, and a Hessian's product twice as many.
    passes, size = 3 * problem.inner_steps + 6 * problem.linear_steps, gaussian_task.SIZE
    flops = 2 * passes * batch * (3 * size * gaussian_task.HIDDEN + 2 * size**2)
    return Calls(solve, (policy, reward, rows), LOOP_STEPS, flops)


def bridge(batch: int) -> Calls:
    def there_and_back(row: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, LOOP_STEPS, lambda _, x: call_host(np.negative, x, x), row)

    rows = jax.device_put(np.ones((batch, OBSERVATIONS), np.float32))
    return Calls(jax.jit(jax.vmap(there_and_back)), (rows,), LOOP_STEPS)


@dataclass(frozen=True)
class Case:
    build: Callable[[int], Updates | Calls]
    unit: str
    """What a batch is made of."""
    step: str
    bytes_each: int
    """Roughly the memory for each of those, which is needed before anything compiles."""


CASES = {
    "physics": Case(physics, "environments", "A step of cartpole-swingup in MJX", 4_000),
    "contacts": Case(
        partial(physics, task="halfcheetah"), "environments", "A step of halfcheetah in MJX", 60_000
    ),
    "ensemble": Case(
        ensemble, "transitions", "An update of 8 Gaussian members of 4 x 200", 100_000
    ),
    "multistep": Case(
        multistep, "windows", "An update of 8 members of 2 x 256, loss horizon 10", 700_000
    ),
    "many-runs": Case(
        partial(sweep, seeds=32),
        "windows",
        "An update of 256 runs of 2 x 64, loss horizon 4",
        2_000_000,
    ),
    "simulate-and-train": Case(
        simulate_and_train,
        "environments",
        "A step of cartpole-swingup in MJX and an update of 4 members of 2 x 64, in one program",
        20_000,
    ),
    "pca": Case(pca, "trajectories", "A PCA of each trajectory of 300 x 17", 100_000),
    "planning": Case(
        planning, "candidates", "An action of CEM: 5 rounds, horizon 15, 5 particles", 20_000
    ),
    "sac": Case(sac, "transitions", "A step and an update of SAC, 2 x 256", 16_000),
    "tdmpc": Case(
        tdmpc, "windows", "An action and an update of TD-MPC, at its default size", 400_000
    ),
    "bilevel": Case(bilevel, "rows", "An outer step: 50 inner and 10 linear steps", 2_000),
    "bridge": Case(bridge, "rows", "A call of NumPy on rows of 17, from a compiled loop", 500),
}


def _fitting(runs: Sequence[Run] = _ONE_RUN, **sizes: Any) -> Updates:
    learner = EnsembleLearner(patience=10**6, **sizes)
    # Each layer takes three products, for its output and its two gradients.
    flops = 6 * _weights(learner) * learner.members * learner.batch_size * learner.loss_horizon
    return Updates(learner, _random_data(), runs, len(runs) * flops)


def _random_data(
    observations: int = OBSERVATIONS, actions: int = ACTIONS, rewards: bool = False
) -> TrainingData:
    random = np.random.default_rng(0)
    shapes = {"observations": (observations,), "actions": (actions,), "rewards": ()}
    names = list(shapes)[: 2 + rewards]
    recordings = load_trajectories({x: random.normal(size=(20, 1000, *shapes[x])) for x in names})
    return TrainingData.from_trajectories(recordings, recordings)


def _weights(learner: EnsembleLearner) -> int:
    outputs = OBSERVATIONS * (1 + (learner.loss == "nll"))
    return _products((OBSERVATIONS + ACTIONS, *learner.hidden, outputs))


def _products(widths: Sequence[int]) -> int:
    return sum(a * b for a, b in pairwise(widths))
