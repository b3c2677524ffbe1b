"""The multi-step loss on a flax model of your own."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from fmrl_jax.dynamics import horizon_weights, multistep_loss
from fmrl_jax.envs import make_env, rollout


class Residual(nn.Module):
    @nn.compact
    def __call__(self, observation: jax.Array, action: jax.Array) -> jax.Array:
        hidden = nn.tanh(nn.Dense(32)(jnp.concatenate([observation, action])))
        return observation + 0.1 * nn.Dense(len(observation))(hidden)


def main(steps: int = 400) -> jax.Array:
    """The loss at each step of training."""
    key, env, model, adam = jax.random.key(0), make_env("pendulum"), Residual(), optax.adam(1e-2)
    windows = jax.vmap(lambda key: rollout(env, key, 8))(jax.random.split(key, 64))

    def loss(params: Any, window: Any) -> jax.Array:
        def step(key: jax.Array, state: jax.Array, action: jax.Array) -> tuple[Any, Any]:
            state = jnp.asarray(model.apply(params, state, action))
            return state, state  # what is carried on, and what is scored

        given = window.observation[0], window.action, window.next_observation
        return multistep_loss(step, key, *given, horizon_weights(0.75, 8))[0]

    def update(carry: Any, _: None) -> tuple[Any, jax.Array]:
        params, moments = carry
        value, gradient = jax.value_and_grad(
            lambda x: jax.vmap(loss, (None, 0))(x, windows).mean()
        )(params)
        changes, moments = adam.update(gradient, moments)
        return (optax.apply_updates(params, changes), moments), value

    params = model.init(key, jnp.zeros(3), jnp.zeros(1))
    return jax.lax.scan(update, (params, adam.init(params)), length=steps)[1]


if __name__ == "__main__":
    losses = main()
    print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}.")
