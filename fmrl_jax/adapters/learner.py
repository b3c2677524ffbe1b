"""Training an adapter, the model's head, or both (Benechehab 2026, sections 5.4 and D.4.2)."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.adapters.adapter import VARIATIONAL, Adapter, Design
from fmrl_jax.adapters.forecaster import Adapted
from fmrl_jax.adapters.rows import observed_mean
from fmrl_jax.adapters.settings import BATCH_SIZE, ForecastSettings
from fmrl_jax.adapters.training_data import SeriesData
from fmrl_jax.backend.batching import mean_of_parts
from fmrl_jax.interfaces import Hparams, Info, Params
from fmrl_jax.pytrees import Node
from fmrl_jax.settings import freeze

Objective: TypeAlias = Literal["forecast", "reconstruction"]
DEFAULTS = {**ForecastSettings().hparams, "fold": 0}
WARM_UP_STEPS = 10
_OPTIMISER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())


class AdapterState(Node):
    """The adapter in training, and the one that has done best on validation rows."""

    key: PRNGKeyArray
    count: Array
    adapter: Adapter
    optimiser: optax.OptState
    best: Adapter
    best_loss: Array


@dataclass(frozen=True, kw_only=True)
class AdapterLearner:
    """The ``Learner`` of an ``Adapter``, on ``SeriesData``. It exports the best one it validated.

    Its hparams are all optional. ``learning_rate``, ``kl_weight``, ``sigma`` and ``dropout`` are
    as in ``ForecastSettings``. Over ``decay_steps`` the rate falls to zero. ``fold`` picks one of
    the data's folds, and ``start`` is the ``ravel_pytree`` of an adapter to go on from.
    """

    design: Design = field(default_factory=Design)
    """The adapter's kind and sizes."""
    trains: tuple[str, ...] = ("encoder", "decoder", "flow")
    """The groups of ``Adapter.params`` that learn."""
    head: bool = False
    """Whether the adapter has a ``head``, even a frozen one."""
    objective: Objective = "forecast"
    """Whether the error is that of the forecast, or of the context decoded again."""
    batch_size: int = BATCH_SIZE
    """Windows in a batch."""
    batch_parts: int = 8
    """The batch is worked through in so many parts, which devices can share."""

    hparam_names: ClassVar[tuple[str, ...]] = (*DEFAULTS, "decay_steps", "start")

    def __post_init__(self) -> None:
        freeze(self)

    def init(self, key: PRNGKeyArray, hparams: Hparams, data: SeriesData) -> AdapterState:
        """Start one run.

        Args:
            key: From the run's seed.
            hparams: The run's rates and weights.
            data: The series and the frozen model.

        Returns:
            The state with an untrained adapter, or with that of the hparam ``start``.
        """
        settings, (key, new_key) = {**DEFAULTS, **hparams}, jax.random.split(key)
        rates = {name: settings[name] for name in ("sigma", "dropout")}
        adapter = Adapter.create(new_key, self.design, data.axes, **rates)
        if self.head or "head" in self.trains:
            adapter = adapter.with_head(jnp.zeros((data.model.features, data.horizon)))
        if "start" in hparams:
            adapter = ravel_pytree(adapter)[1](hparams["start"])
        optimiser = _OPTIMISER.init(self._trained(adapter))
        return AdapterState(
            key, jnp.zeros((), int), adapter, optimiser, adapter, jnp.full((), jnp.inf)
        )

    def step(
        self, state: AdapterState, hparams: Hparams, data: SeriesData
    ) -> tuple[AdapterState, Info]:
        """Take one gradient step on a batch of training windows.

        Args:
            state: From ``init`` or from the step before.
            hparams: The run's rates and weights.
            data: The series and the frozen model.

        Returns:
            The next state, and the ``loss``: the MSE, or a VAE's negative ELBO.
        """
        settings = {**DEFAULTS, **hparams}
        batch_key, noise_key = jax.random.split(jax.random.fold_in(state.key, state.count))
        parts, trained = np.gcd(self.batch_size, self.batch_parts), self._trained(state.adapter)
        shape = parts, self.batch_size // parts
        starts = data.windows[
            jax.random.randint(batch_key, shape, 0, data.counts[settings["fold"]])
        ]

        def loss(trained: Params, starts: Array, key: PRNGKeyArray) -> Array:
            adapter = state.adapter.replace(params=state.adapter.params | trained)
            errors, divergence = self._errors(adapter, data, starts, key)
            if self.design.kind not in VARIATIONAL:
                return self._mean(errors**2, data, starts)
            # Proposition 5.4.1, with each term a mean over its values.
            log_sigma = adapter.params["log_sigma"]
            surprises = (errors * jnp.exp(-log_sigma)) ** 2 / 2 + log_sigma
            return self._mean(surprises, data, starts) + settings["kl_weight"] * divergence

        value, gradient = mean_of_parts(
            lambda part: jax.value_and_grad(loss)(trained, *part),
            (starts, jax.random.split(noise_key, parts)),
        )
        updates, optimiser = _OPTIMISER.update(gradient, state.optimiser)
        done = jnp.minimum(state.count / settings.get("decay_steps", jnp.inf), 1)
        rate = settings["learning_rate"] * jnp.minimum((state.count + 1) / WARM_UP_STEPS, 1 - done)
        trained = jax.tree.map(lambda weight, update: weight - rate * update, trained, updates)
        adapter = state.adapter.replace(params=state.adapter.params | trained)
        state = state.replace(count=state.count + 1, adapter=adapter, optimiser=optimiser)
        return state, {"loss": value}

    def validate(
        self, state: AdapterState, hparams: Hparams, data: SeriesData
    ) -> tuple[AdapterState, Info]:
        """Score the adapter on its fold's validation windows, and keep it if it is the best.

        Args:
            state: From ``step``.
            hparams: The run's rates and weights.
            data: The series and the frozen model.

        Returns:
            The state, and the MSE as ``validation_loss``.
        """
        starts = data.validation[hparams.get("fold", 0)]
        parts = 3 * self.batch_parts if self.batch_parts > 1 else 1

        def error(part: Array) -> Array:
            return self._mean(self._errors(state.adapter, data, part, None)[0] ** 2, data, part)

        loss = mean_of_parts(error, jnp.resize(starts, (parts, -(-len(starts) // parts))))
        best, best_loss = optax.tree.where(
            loss < state.best_loss, (state.adapter, loss), (state.best, state.best_loss)
        )
        return state.replace(best=best, best_loss=best_loss), {"validation_loss": loss}

    def export(self, state: AdapterState) -> Adapter:
        """Take the adapter out of a state.

        Args:
            state: From ``step`` or ``validate``.

        Returns:
            The adapter that did best in ``validate``, or the latest if that never ran.
        """
        return optax.tree.where(jnp.isfinite(state.best_loss), state.best, state.adapter)

    def _trained(self, adapter: Adapter) -> dict[str, Params]:
        return {name: group for name, group in adapter.params.items() if name in self.trains}

    def _mean(self, terms: Array, data: SeriesData, starts: Array) -> Array:
        """The mean of a term for each error, without those of empty cells."""
        span = (0, data.horizon) if self.objective == "forecast" else (-data.context, 0)
        return observed_mean(terms, data.rows.observed(starts, *span))

    def _errors(
        self, adapter: Adapter, data: SeriesData, starts: Array, key: PRNGKeyArray | None
    ) -> tuple[Array, Array]:
        contexts, targets = jax.vmap(data.window)(starts)
        adapted = Adapted(data.model, adapter, data.horizon)
        if self.objective == "forecast" and data.readings is not None:
            places = jnp.searchsorted(data.readings[0], starts, method="compare_all")
            reading, moments = jax.tree.map(lambda leaf: leaf[places], data.readings[1])
            moments = moments or adapted.moments(contexts)
            return adapted.finish(moments, reading) - targets, jnp.zeros(())
        if self.objective == "forecast":
            reading, divergence = adapted.read(contexts, key)
            return adapted.finish(adapted.moments(contexts), reading) - targets, divergence
        mean, scale = adapted.moments(contexts)
        latent, divergence = adapter.encode((contexts - mean) / scale, key=key)
        return adapter.decode(latent) * scale + mean - contexts, divergence
