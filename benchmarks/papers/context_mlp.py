"""The one-step MLP that the thesis trains on each context (Benechehab 2026, section C.6)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

from fmrl_jax import Forecast
from fmrl_jax.runs import Run, train
from fmrl_jax.transforms import Scaler

EPOCHS, BATCH, VALIDATION_SHARE = 150, 32, 0.2
RATES = (1e-3, 3e-3)


class _Network(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(4):
            x = nn.relu(nn.Dense(128)(x))
        return nn.Dense(self.outputs)(x)


def _errors(params: Any, inputs: Any, targets: Any) -> Any:
    return targets - _Network(targets.shape[-1]).apply(params, inputs)


@dataclass(frozen=True)
class _Learner:
    """A step is an epoch. The weights of the best epoch on the validation rows are kept."""

    def init(self, key: jax.Array, hparams: Any, data: Any) -> Any:
        inputs, targets = data["train"]
        params = _Network(targets.shape[1]).init(key, inputs)
        best = params, jnp.full((), jnp.inf, float)
        return key, params, optax.adam(hparams["rate"]).init(params), best

    def step(self, state: Any, hparams: Any, data: Any) -> Any:
        def update(carry: Any, rows: jax.Array) -> Any:
            batch = (part[rows] for part in data["train"])
            slopes = jax.grad(lambda params: (_errors(params, *batch) ** 2).mean())(carry[0])
            changes, optimiser = optax.adam(hparams["rate"]).update(slopes, carry[1])
            return (optax.apply_updates(carry[0], changes), optimiser), None

        (key, order_key), count = jax.random.split(state[0]), len(data["train"][0])
        order = jnp.resize(jax.random.permutation(order_key, count), (-(-count // BATCH), BATCH))
        (params, optimiser), _ = jax.lax.scan(update, state[1:3], order)
        error = (_errors(params, *data["validation"]) ** 2).mean()
        best = optax.tree.where(error < state[3][1], (params, error), state[3])
        return (key, params, optimiser, best), {"validation_mse": error}

    def export(self, state: Any) -> Any:
        return state[3]


class ContextMlp:
    """A ``WorldModel``. It uses actions if the future ones are known.

    Sample paths are driven by its errors on the validation rows.
    """

    def forecast(
        self,
        key: Any,
        observations: Any,
        actions: Any = None,
        *,
        horizon: int,
        num_samples: int = 32,
    ) -> Forecast:
        scaler, past = Scaler.fit(observations), len(observations) - 1
        rows = scaler.transform(observations)
        if actions is None or len(actions) == past:
            actions = np.zeros((past + horizon, 0))
        actions = Scaler.fit(actions[:past]).transform(actions)
        inputs, cut = np.hstack([rows[:-1], actions[:past]]), round((1 - VALIDATION_SHARE) * past)
        data = {
            "train": (inputs[:cut], rows[1:][:cut]),
            "validation": (inputs[cut:], rows[1:][cut:]),
        }
        runs = [Run(0, {"rate": rate}) for rate in RATES]
        training = train(_Learner(), data, runs, steps=EPOCHS, log_every=EPOCHS)
        params, _ = min(training.models, key=lambda model: model[1])
        errors = _errors(params, *data["validation"])
        shocks = errors[jax.random.randint(key, (num_samples, horizon), 0, len(errors))]
        paths = _paths(params, rows[-1], actions[past:], jnp.pad(shocks, ((1, 0), (0, 0), (0, 0))))
        paths = scaler.inverse(np.asarray(paths))
        return Forecast(mean=paths[0], samples=paths[1:])


@jax.jit
def _paths(params: Any, start: jax.Array, actions: jax.Array, shocks: jax.Array) -> jax.Array:
    def advance(row: Any, inputs: Any) -> Any:
        row = _Network(len(row)).apply(params, jnp.concatenate([row, inputs[0]])) + inputs[1]
        return row, row

    return jax.vmap(lambda shocks: jax.lax.scan(advance, start, (actions, shocks))[1])(shocks)
