"""The bilevel solver on objectives of your own: learn a ridge penalty from validation rows."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fmrl_jax.rewards import Bilevel

Parts = dict[str, tuple[np.ndarray, np.ndarray]]


def rows() -> Parts:
    """Few noisy rows to train on, and many to validate on."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(530, 10))
    targets = inputs @ random.normal(0, 0.3, 10) + random.normal(size=530)
    return {"train": (inputs[:30], targets[:30]), "validation": (inputs[30:], targets[30:])}


def error(weights: jax.Array, inputs: np.ndarray, targets: np.ndarray) -> jax.Array:
    return jnp.mean((inputs @ weights - targets) ** 2)


def inner(weights: jax.Array, log_penalty: jax.Array, data: Parts) -> jax.Array:
    return error(weights, *data["train"]) + jnp.exp(log_penalty) * weights @ weights


def outer(weights: jax.Array, log_penalty: jax.Array, data: Parts) -> jax.Array:
    return error(weights, *data["validation"])


def main() -> jax.Array:
    log_penalty, _, _ = Bilevel(inner, outer).minimise(
        jnp.zeros(10), jnp.array(-3.0), rows(), optimiser=optax.adam(0.1), steps=150
    )
    return jnp.exp(log_penalty)


if __name__ == "__main__":
    print(f"The best penalty is {main():.3f}.")
