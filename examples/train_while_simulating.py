"""One compiled program steps a batch of tasks, cuts windows and updates an ensemble.

Nothing leaves the device until the losses are printed.

    python examples/train_while_simulating.py [TASK]
"""

import sys
from collections.abc import Callable
from typing import Any

import jax

from fmrl_jax import Env
from fmrl_jax.data import Steps, load_trajectories, split_trajectories
from fmrl_jax.dynamics import EnsembleLearner, TrainingData
from fmrl_jax.envs import collect_episodes, make_env, rollout

HPARAMS = {"beta": 0.75, "learning_rate": 3e-3}


def prepare(env: Env) -> TrainingData:
    """Scales and validation windows, from a few episodes."""
    recordings = load_trajectories(collect_episodes(env, jax.random.key(0), episodes=6))
    split = split_trajectories(recordings, test=False)
    return jax.device_put(TrainingData.from_trajectories(split.train, split.validation))


def make_round(
    env: Env, learner: EnsembleLearner, *, num_envs: int, length: int, updates: int
) -> Callable[..., Any]:
    """``(key, state, data) -> (state, loss)``: fresh rollouts, then gradient steps on them."""

    def one_round(key: jax.Array, state: Any, data: TrainingData) -> tuple[Any, jax.Array]:
        keys = jax.random.split(key, num_envs)
        transitions = jax.vmap(lambda key: rollout(env, key, length))(keys)
        data = data.with_steps(Steps.from_transitions(transitions))
        state, info = jax.lax.scan(
            lambda state, _: learner.step(state, HPARAMS, data), state, length=updates
        )
        return state, info["loss"].mean()

    return jax.jit(one_round)


def main(task: str = "cartpole-swingup") -> list[float]:
    env, learner = make_env(task), EnsembleLearner(members=2, loss_horizon=10)
    data = prepare(env)
    state = jax.jit(learner.init)(jax.random.key(1), HPARAMS, data)
    one_round = make_round(env, learner, num_envs=16, length=200, updates=50)
    keys, losses = list(jax.random.split(jax.random.key(2), 8)), []
    with jax.transfer_guard("disallow"):
        for key in keys:
            state, loss = one_round(key, state, data)
            losses.append(loss)
    return [float(loss) for loss in losses]


if __name__ == "__main__":
    print("The loss in each round:", *(f"{loss:.4f}" for loss in main(*sys.argv[1:])))
