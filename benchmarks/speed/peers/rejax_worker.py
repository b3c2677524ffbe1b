"""Seeds of rejax's SAC on Pendulum-v1, side by side under ``vmap``."""

import json
import sys

import jax
from rejax import SAC

from benchmarks.speed.peers.serving import serve


def main() -> None:
    sizes = json.loads(sys.argv[2])
    agent = SAC.create(
        env="Pendulum-v1",
        num_envs=1,
        num_epochs=1,
        batch_size=sizes["batch"],
        fill_buffer=sizes["random_steps"],
        buffer_size=1024,  # far smaller than ours, in case it is copied
        hidden_layer_sizes=tuple(sizes["hidden"]),
    )
    keys = jax.random.split(jax.random.PRNGKey(0), sizes["seeds"])
    states, step = jax.jit(jax.vmap(agent.init_state))(keys), jax.vmap(agent.train_iteration)
    loop = jax.jit(lambda x, count: jax.lax.fori_loop(0, count, lambda _, x: step(x), x))

    def advance(steps: int) -> None:
        nonlocal states
        states = jax.block_until_ready(loop(states, steps))

    advance(sizes["random_steps"] + 10)
    serve(advance)


if __name__ == "__main__":
    main()
