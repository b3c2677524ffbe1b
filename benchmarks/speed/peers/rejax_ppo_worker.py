"""An iteration of rejax's PPO on Pendulum-v1."""

from typing import Any

import jax
from rejax import PPO

from benchmarks.speed.peers.serving import Advance, serve


def build(way: str, **sizes: Any) -> Advance:
    agent = PPO.create(
        env="Pendulum-v1",
        num_envs=sizes["num_envs"],
        num_steps=sizes["rollout_steps"],
        num_epochs=sizes["epochs"],
        num_minibatches=sizes["minibatches"],
        normalize_observations=True,
        agent_kwargs={"hidden_layer_sizes": tuple(sizes["hidden"]), "activation": "relu"},
    )
    states = [jax.jit(agent.init_state)(jax.random.PRNGKey(0))]
    loop = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: agent.train_iteration(x), x))

    def advance(steps: int) -> None:
        states[0] = jax.block_until_ready(loop(states[0], steps))

    advance(1)
    return advance


if __name__ == "__main__":
    serve(build)
