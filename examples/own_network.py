"""A network of your own: fitted, calibrated, saved, loaded, swept and run in MBPO."""

import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp

import fmrl_jax
from fmrl_jax import agents, dynamics, envs, jobs


class Net(nn.Module):
    @nn.compact
    def __call__(self, observation: jax.Array, action: jax.Array) -> jax.Array:
        hidden = nn.tanh(nn.Dense(64)(jnp.concatenate([observation, action])))
        return observation + 0.1 * nn.Dense(len(observation))(hidden)


def main(out: Path, steps: int = 2000) -> tuple[dynamics.Ensemble, dict, fmrl_jax.Policy]:
    data = envs.collect_episodes(envs.make_env("pendulum"), jax.random.key(0), episodes=20)
    fmrl_jax.save(dynamics.fit_dynamics(data, Net, horizon=20, steps=steps), out / "model")
    model = fmrl_jax.load(out / "model", network=Net)
    config = jobs.FitConfig(network=Net, steps=steps, sweep=("beta=0.5,1",), out=out / "sweep")
    sweep = jobs.fit(config, data)
    return model, sweep, agents.train_agent("mbpo", "pendulum", steps, network=Net)


if __name__ == "__main__":
    print(main(Path(sys.argv[1]))[0])
