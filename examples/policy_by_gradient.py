"""Train a policy by the gradient of its return through a learned model."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from fmrl_jax.dynamics import fit_dynamics
from fmrl_jax.envs import collect_episodes, make_env

HORIZON, STEPS = 40, 400


def act(weights: Any, observation: jax.Array) -> jax.Array:
    hidden = jnp.tanh(jnp.append(observation / jnp.array([1, 1, 4]), 1) @ weights[0])
    return 2 * jnp.tanh(hidden @ weights[1])


def main() -> tuple[float, float]:
    env, key = make_env("pendulum"), jax.random.key(0)
    recorded = collect_episodes(env, key, episodes=30)
    model = fit_dynamics(recorded, history=1, loss_horizon=4, activation="gated", steps=500)

    def imagined_cost(weights: Any, key: jax.Array, start: jax.Array) -> jax.Array:
        def advance(carry: Any, key: jax.Array) -> tuple[Any, Any]:
            state, observation, reward = model.step(key, carry[0], act(weights, carry[1]))
            return (state, observation), reward

        first = model.start(key, start[None]), start
        return -jax.lax.scan(advance, first, jax.random.split(key, HORIZON))[1].mean()

    # Gradients through many steps of a pendulum are now and then huge.
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(0.02))

    def update(carry: Any, key: jax.Array) -> tuple[Any, None]:
        starts = jax.random.choice(key, jnp.asarray(recorded["observations"]), (64,))
        costs = jax.vmap(imagined_cost, (None, 0, 0))
        slope = jax.grad(lambda x: costs(x, jax.random.split(key, 64), starts).mean())(carry[0])
        changes, state = optimiser.update(slope, carry[1])
        return (optax.apply_updates(carry[0], changes), state), None

    weights: Any = jax.random.normal(key, (4, 32)), jnp.zeros((32, 1))
    start = weights, optimiser.init(weights)
    (weights, _), _ = jax.lax.scan(update, start, jax.random.split(key, STEPS))

    class Policy:
        def reset(self, key: jax.Array) -> None:
            return None

        def act(self, key: jax.Array, memory: None, observation: jax.Array) -> Any:
            return None, act(weights, observation)

    played = collect_episodes(env, jax.random.key(1), episodes=30, policy=Policy())
    return float(recorded["rewards"].sum() / 30), float(played["rewards"].sum() / 30)


if __name__ == "__main__":
    print("Real return of random actions: {:.0f}; of the policy: {:.0f}".format(*main()))
