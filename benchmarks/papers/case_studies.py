"""The two case studies of the multi-step loss (Benechehab 2026, sections 3.5, B.4.1 and B.4.2).

Both weigh the first step by alpha and the second by 1 - alpha. The thesis gives no sample sizes,
states or true parameters, so those are ours.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fmrl_jax.dynamics import multistep_loss
from fmrl_jax.runs import Run, train

ALPHAS = (0.0, 0.25, 0.5, 0.75, 1.0)
THETAS = np.array([-0.9, -0.75, -0.6, -0.45, -0.3, 0.3, 0.45, 0.6, 0.75, 0.9])
STATES = np.linspace(-2, 2, 20)
SIGMAS, SIMULATIONS = (0.25, 0.5, 1.0), 100

TRUE_NETWORK = np.array([2.0, 3.0])
NOISES, EPOCHS, EXAMPLES, BATCH = (0.0, 0.2, 0.4), 60, 64, 16
# PyTorch's default, uniform and Xavier-uniform starts, for one input and one output.
STARTS = ((-1.0, 1.0), (0.0, 1.0), (-(3**0.5), 3**0.5))


def two_step_loss(advance: Any, states: Any, targets: Any, alpha: Any) -> tuple[Any, Any]:
    """``targets`` is ``[2, examples]``."""

    def step(key: Any, state: Any, action: None) -> tuple[Any, Any]:
        return (advance(state),) * 2

    weights = jnp.stack([alpha, 1 - alpha])
    return multistep_loss(step, jax.random.key(0), jnp.asarray(states), None, targets, weights)


@jax.jit
def best_slope(states: Any, targets: Any, alpha: Any, sign: Any) -> Any:
    """The minimiser among slopes of the true sign, which the thesis also takes as known."""
    low, high = jnp.zeros(()), jnp.full((), 3.0)
    for _ in range(3):  # Each grid spans the two cells around the best of the one before.
        sizes = jnp.linspace(low, high, 101)
        losses = jax.vmap(
            lambda size: two_step_loss(lambda s: sign * size * s, states, targets, alpha)[0]
        )(sizes)
        best = jnp.argmin(losses)
        low, high = sizes[jnp.maximum(best - 1, 0)], sizes[jnp.minimum(best + 1, 100)]
    return sign * sizes[best]


def linear_study() -> list[dict[str, Any]]:
    random, rows = np.random.default_rng(0), []
    thetas, signs = THETAS[:, None], np.sign(THETAS)
    solve = jax.vmap(jax.vmap(best_slope, (None, 0, None, None)), (None, 0, None, 0))
    for sigma in SIGMAS:
        first, again, second = (
            thetas[..., None] ** power * STATES
            + random.normal(0, sigma, (len(THETAS), SIMULATIONS, len(STATES)))
            for power in (1, 1, 2)
        )
        targets, squares = np.stack([first, second], axis=2), STATES @ STATES
        estimates = {f"alpha = {alpha}": solve(STATES, targets, alpha, signs) for alpha in ALPHAS}
        # The controls also see two noisy values, under the one-step loss.
        estimates["augmented"] = (first @ STATES + np.sum(first * second, -1)) / (
            squares + np.sum(first**2, -1)
        )
        estimates["averaged"] = (first + again) / 2 @ STATES / squares
        for name, estimate in estimates.items():
            errors = (np.asarray(estimate) - thetas) * signs[:, None]  # positive is away from zero
            rows.append(
                {
                    "sigma": sigma,
                    "estimator": name,
                    "bias": errors.mean(),
                    "variance": errors.var(axis=1, ddof=1).mean(),
                    "distance": np.abs(errors).mean(),
                }
            )
    return rows


def _network(weights: Any) -> Any:
    return lambda state: weights[0] * jax.nn.sigmoid(weights[1] * state)


def _examples(key: Any, noise: Any, count: int) -> tuple[Any, Any]:
    state_key, noise_key = jax.random.split(key)
    states = jax.random.uniform(state_key, (count,), minval=-1)
    system = _network(TRUE_NETWORK)
    clean = jnp.stack([system(states), system(system(states))])
    # Noise is a share of the width of the states that the system reaches.
    return states, clean + noise * TRUE_NETWORK[0] * jax.random.normal(noise_key, clean.shape)


@dataclass(frozen=True)
class NeuronLearner:
    optimiser: optax.GradientTransformation

    def init(self, key: Any, hparams: Any, data: None) -> Any:
        weights = jax.random.uniform(key, (2,), minval=hparams["low"], maxval=hparams["high"])
        examples = _examples(jax.random.key(hparams["simulation"]), hparams["noise"], EXAMPLES)
        return weights, self.optimiser.init(weights), examples

    def step(self, state: Any, hparams: Any, data: None) -> tuple[Any, Any]:
        weights, optimiser, (states, targets) = state
        loss, gradient = jax.value_and_grad(
            lambda w: two_step_loss(
                _network(w), states[:BATCH], targets[:, :BATCH], hparams["alpha"]
            )[0]
        )(weights)
        updates, optimiser = self.optimiser.update(gradient, optimiser)
        examples = jnp.roll(states, BATCH), jnp.roll(targets, BATCH, axis=1)
        return (weights + updates, optimiser, examples), {"loss": loss}

    def export(self, state: Any) -> Any:
        return state[0]


def nonlinear_study() -> list[dict[str, Any]]:
    runs = [
        Run(
            seed,
            {"alpha": alpha, "noise": noise, "low": low, "high": high, "simulation": simulation},
        )
        for alpha, noise, (low, high), seed, simulation in itertools.product(
            ALPHAS, NOISES, STARTS, range(10), range(10)
        )
    ]
    noises = np.array([run.hparams["noise"] for run in runs])

    def validate(weights: Any, noise: Any) -> Any:
        return two_step_loss(_network(weights), *_examples(jax.random.key(1000), noise, 1024), 0.5)[
            1
        ]

    losses = []
    for optimiser in (optax.adam(0.05), optax.sgd(0.1)):
        training = train(NeuronLearner(optimiser), None, runs, steps=EPOCHS * EXAMPLES // BATCH)
        found = jax.vmap(validate)(np.stack(training.models), noises)
        losses.append(np.reshape(found, (len(ALPHAS), -1, 2)))
    means = np.concatenate(losses, axis=1).mean(axis=1)
    return [
        {"alpha": alpha, "one_step": one, "two_step": two, "mean": (one + two) / 2}
        for alpha, (one, two) in zip(ALPHAS, means, strict=True)
    ]


def run() -> dict[str, Any]:
    return {"linear": linear_study(), "nonlinear": nonlinear_study()}


def show(result: dict[str, Any]) -> str:
    linear = "{sigma:<7}{estimator:<14}{bias:>8.4f}{variance:>10.4f}{distance:>10.4f}"
    nonlinear = "{alpha:<7}{one_step:>9.4f}{two_step:>10.4f}{mean:>9.4f}"
    return "\n".join(
        [
            "The linear system\nsigma  estimator         bias  variance  distance",
            *(linear.format(**row) for row in result["linear"]),
            "\nThe two-parameter network: validation MSE\nalpha   one step  two step     mean",
            *(nonlinear.format(**row) for row in result["nonlinear"]),
        ]
    )
