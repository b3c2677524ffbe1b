"""Seeds of rejax's SAC on Pendulum-v1: side by side under ``vmap``, or one at a time."""

from typing import Any

import jax
from rejax import SAC

from benchmarks.speed.peers.serving import Advance, serve


def build(way: str, seeds: int, random_steps: int, **sizes: Any) -> Advance:
    agent = SAC.create(
        env="Pendulum-v1",
        num_envs=1,
        num_epochs=1,
        batch_size=sizes["batch"],
        fill_buffer=random_steps,
        buffer_size=1024,  # far smaller than ours, in case it is copied
        hidden_layer_sizes=tuple(sizes["hidden"]),
    )
    keys = jax.random.split(jax.random.PRNGKey(sizes["first"]), seeds)
    start, step = agent.init_state, agent.train_iteration
    if "batched" in way:
        start, step, keys = jax.vmap(start), jax.vmap(step), keys[None]
    states = list(map(jax.jit(start), keys))
    loop = jax.jit(lambda x, count: jax.lax.fori_loop(0, count, lambda _, x: step(x), x))

    def advance(steps: int) -> None:
        states[:] = [jax.block_until_ready(loop(state, steps)) for state in states]

    advance(random_steps + 2)
    return advance


if __name__ == "__main__":
    serve(build)
