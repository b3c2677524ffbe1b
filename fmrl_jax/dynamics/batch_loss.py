"""The multi-step loss of one member on a batch of windows."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from fmrl_jax.backend.columns import ROWS, BatchLayout, Precision, batch_layout, per_feature
from fmrl_jax.capabilities import follows
from fmrl_jax.data.windows import Window
from fmrl_jax.dynamics.loss import gaussian_nll, multistep_loss, squared_error
from fmrl_jax.dynamics.member import Member
from fmrl_jax.dynamics.networks.protocols import ColumnNetwork, Prediction, ReadsAnyLength
from fmrl_jax.interfaces import State

GaussianLoss = Callable[[Array, Array, PyTree], Array]
"""A function of one example's error and log deviation, and of what belongs to that step."""
LONGEST_UNROLLED = 10
"""Up to this many steps, unrolling saves more in copies than it costs in compiling."""


def batch_loss(
    member: Member,
    key: PRNGKeyArray,
    windows: Window,
    weights: Float[Array, " horizon"],
    precision: Precision,
    gaussian_loss: GaussianLoss | None = None,
    by_step: PyTree = None,
) -> Float[Array, ""]:
    """The squared error or, for a Gaussian network, the negative log-likelihood.

    ``gaussian_loss`` takes the place of the likelihood. It gets its step's part of ``by_step``.
    A target that was not observed adds only a constant.
    """
    coordinates, network, horizon = member.coordinates, member.network, len(weights)
    past, size = windows.context.shape[1] - 1, coordinates.size
    actions = coordinates.action_features(windows.actions, (len(windows.mask), past + horizon))
    context = windows.context, jnp.asarray(actions[:, :past]), windows.context_mask
    member, layout, states = _encode(member, precision, *context)
    # Errors count against how far each dimension can move within the loss's horizon.
    unit, truths = jnp.clip(coordinates.step_scale * horizon, 1e-6, 1.0), windows.targets
    observed = windows.observed
    if windows.rewards is not None:
        unit, truths = jnp.append(unit, 1.0), jnp.dstack([truths, windows.rewards])
        observed = None if observed is None else jnp.dstack([observed, windows.mask])

    def step(key: PRNGKeyArray, states: State, actions: Array) -> tuple[State, Prediction]:
        states, prediction = layout.apply(member.predict)(states, actions)
        if network.gaussian and network.rollout == "sampled":
            noise = jax.random.normal(key, prediction.mean.shape)
            states, _ = layout.apply(member.sample)(states, prediction, noise)
        return states, prediction

    def error_of(mean: Array, truth: Array) -> Array:
        error = mean - truth
        if coordinates.schema.angles:
            error = error.at[:size].set(coordinates.difference(error[:size].T, 0).T)
        return error if network.gaussian else error * per_feature(1 / unit, error)

    def loss(prediction: Prediction, target: tuple[Array, Array, Array | None, PyTree]) -> Array:
        truths, real, observed, extra = target

        def of_example(error: Array, log_std: Array | None) -> Array:
            if log_std is None:
                return squared_error(error, jnp.zeros_like(error))
            if gaussian_loss is None and follows(network, ReadsAnyLength):
                return _laplace(error, log_std, jnp.log(unit))
            if gaussian_loss is None:
                return gaussian_nll((error, log_std), jnp.zeros_like(error))
            return gaussian_loss(error, log_std, extra)

        terms = layout.apply(error_of)(prediction.mean, truths), prediction.log_std
        if observed is not None:
            terms = jax.tree.map(lambda term: jnp.where(observed, term, 0), terms)
        return jnp.where(real, layout.vmap(of_example)(*terms), 0).mean()

    by_window = actions[:, past:], truths, windows.mask, observed
    applied, *targets = layout.arrange(by_window, leading=1)
    rollout = step, key, states, applied, (*targets, by_step), weights
    return multistep_loss(*rollout, loss=loss, unroll=horizon <= LONGEST_UNROLLED)[0]


def _laplace(error: Array, log_std: Array, log_unit: Array) -> Array:
    """The Laplace likelihood, with each term weighed by its deviation (Seitzer et al. 2022).

    The mean then learns by the absolute error. Without the weight, it would give up on what is hard
    to predict, such as a contact.
    """
    weights = jax.lax.stop_gradient(jnp.exp(log_std - log_unit))
    return jnp.mean(weights * (2**0.5 * jnp.abs(error) * jnp.exp(-log_std) + log_std - log_unit))


def _encode(
    member: Member, precision: Precision, *contexts: Array
) -> tuple[Member, BatchLayout, State]:
    """The member as it trains, the layout that it trains in, and a state for each context."""
    network = member.network
    if follows(network, ColumnNetwork):
        member = replace(member, network=(rounded := network.with_precision(precision)))
        if (layout := batch_layout()) != ROWS:
            return member, layout, rounded.encode_columns(member.params, *contexts)
    return member, ROWS, jax.vmap(member.network.encode, (None, 0, 0, 0))(member.params, *contexts)
