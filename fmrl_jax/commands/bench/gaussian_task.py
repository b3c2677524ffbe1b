"""The synthetic task of section 6.5.1 (Benechehab 2026): a linear map and isotropic noise."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fmrl_jax.rewards import Bilevel, Gaussian, QuadraticReward, exact_loss
from fmrl_jax.rewards.learner import Rows
from fmrl_jax.rewards.policies import RowPolicy

SIZE, HIDDEN, NOISE = 2, 32, 0.5
SLOPES = np.array([[1.0, 0.2], [-0.3, 0.9]])


def gaussian_rows(count: int, seed: int) -> Rows:
    random = np.random.default_rng(seed)
    inputs = random.uniform(-5, 5, (count, SIZE))
    targets = inputs @ SLOPES + NOISE * random.normal(size=inputs.shape)
    return Rows(inputs.astype(np.float32), targets.astype(np.float32))


def reward_problem() -> tuple[Bilevel, RowPolicy, QuadraticReward]:
    """Figure 6.3's problem and where it starts: an untrained network, and u = 1."""

    def inner(policy: RowPolicy, reward: QuadraticReward, rows: Rows) -> Any:
        found = policy.of_batch(rows.inputs)
        return jax.vmap(exact_loss, (0, None, 0))(found, reward, rows.targets).mean()

    def outer(policy: RowPolicy, reward: QuadraticReward, rows: Rows) -> Any:
        return -jax.vmap(Gaussian.log_prob)(policy.of_batch(rows.inputs), rows.targets).mean()

    fused = optax.flatten(optax.adam(1e-2))
    problem = Bilevel(inner, outer, fused, inner_steps=50, linear_steps=10, damping=1.0)
    policy = RowPolicy.create(jax.random.key(0), SIZE, SIZE, (HIDDEN,), varying_scale=True)
    return problem, policy, QuadraticReward(SIZE, jnp.zeros(()))
