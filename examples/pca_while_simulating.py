"""One compiled program rolls out a batch of tasks, and fits and applies a PCA to each trajectory.

python examples/pca_while_simulating.py [TASK]
"""

import sys

import jax
import jax.numpy as jnp

from fmrl_jax.envs import make_env, rollout
from fmrl_jax.transforms import PCA, Scaler


def main(task: str = "cartpole-swingup") -> tuple[jax.Array, jax.Array]:
    """Each trajectory's components, and the share of its variance that they keep."""
    env = make_env(task)

    def one(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        observations = rollout(env, key, 300).observation
        standard = Scaler.fit(observations).transform(observations)
        pca = PCA.fit(standard, (standard.shape[1] + 1) // 2)
        latent = pca.transform(standard)
        return latent, 1 - jnp.sum((standard - pca.inverse(latent)) ** 2) / jnp.sum(standard**2)

    keys = jax.random.split(jax.random.key(0), 16)
    with jax.transfer_guard("disallow"):
        return jax.jit(jax.vmap(one))(keys)


if __name__ == "__main__":
    latent, kept = main(*sys.argv[1:])
    print(
        f"{latent.shape[2]} components keep {kept.min():.0%} to {kept.max():.0%} of the variance."
    )
