"""A planner in dynamics of your own: park a cart at 1, in one compiled program."""

from typing import Any

import jax
import jax.numpy as jnp

from fmrl_jax.planning import cem, shift_plan


def advance(state: jax.Array, push: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The next position and speed, and the reward."""
    speed = state[1] + 0.1 * push[0]
    position = state[0] + 0.1 * speed
    return jnp.stack([position, speed]), -((position - 1) ** 2) - 0.1 * speed**2


@jax.jit
def main() -> jax.Array:
    """The cart's states."""

    def control(carry: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        state, plan = carry
        plan = cem(key, lambda plan: jax.lax.scan(advance, state, plan)[1].sum(), plan, -1.0, 1.0)
        state, _ = advance(state, plan[0])
        return (state, shift_plan(plan)), state

    keys = jax.random.split(jax.random.key(0), 50)
    return jax.lax.scan(control, (jnp.zeros(2), jnp.zeros((15, 1))), keys)[1]


if __name__ == "__main__":
    print(f"The cart stops at {main()[-1, 0]:.2f}.")
