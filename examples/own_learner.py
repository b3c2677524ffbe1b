"""A ``Learner`` and an ``Env`` of your own, swept by the runner in one compiled program."""

from typing import Any

import jax
import jax.numpy as jnp

from fmrl_jax import Transition
from fmrl_jax.runs import Training, grid, train


class Tank:
    """A level that the action moves. The best action is minus the level."""

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        level = jax.random.normal(key, (1,))
        return level, level

    def step(self, key: jax.Array, level: jax.Array, action: jax.Array) -> tuple[Any, Transition]:
        after, ended = level + action, jnp.array(True)
        return after, Transition(level, action, -(after[0] ** 2), after, ended, ~ended)


class GainSearch:
    """Learns the gain of ``action = gain * observation`` by the slope of the reward."""

    env = Tank()

    def init(self, key: jax.Array, hparams: Any, data: None) -> Any:
        return key, jnp.zeros(())

    def step(self, state: Any, hparams: Any, data: None) -> tuple[Any, dict[str, jax.Array]]:
        (key, start_key, step_key), gain = jax.random.split(state[0], 3), state[1]
        level, observation = self.env.reset(start_key)
        reward, slope = jax.value_and_grad(
            lambda gain: self.env.step(step_key, level, gain * observation)[1].reward
        )(gain)
        return (key, gain + hparams["learning_rate"] * slope), {"reward": reward}

    def export(self, state: Any) -> Any:
        return state[1]


def main() -> Training:
    runs = grid(seeds=range(2), sweep={"learning_rate": [1e-4, 0.05]})
    return train(GainSearch(), None, runs, steps=200)


if __name__ == "__main__":
    print("The gains are", [round(float(gain), 2) for gain in main().models])
