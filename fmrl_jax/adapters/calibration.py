"""Sample paths made of a forecaster's own errors on validation rows, step by step."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import ndtri, stdtrit

from fmrl_jax.pytrees import Node

Rows = TypeVar("Rows", np.ndarray, Array)
MOST_PATHS = 256
LEVEL = 0.9
POOLING = 10
"""With this many independent errors, a step and channel's own width counts for half."""
FLOOR = 0.25
"""The share of its usual activity that even a flat context has."""
CEILING = 3
"""A context counts as at most this many times as active as the most active validation context."""


def activity(context: Rows) -> Rows:
    """How much each channel moves in a context: over all of it, lately, and from row to row."""
    late = context[..., -max(context.shape[-2] // 4, 2) :, :]
    steps = abs(late[..., 1:, :] - late[..., :-1, :]).sum(axis=-2) / late.shape[-2]
    return (context.std(axis=-2) * late.std(axis=-2) * steps + 1e-18) ** (1 / 3)


class ErrorPaths(Node):
    """Whole paths of errors, so that samples are correlated over steps and channels.

    They are in units of their context's activity, so intervals widen with the series' volatility.
    """

    paths: Float[Array, "paths horizon obs"]
    floor: Float[Array, " obs"]
    """Added to a context's activity."""
    ceiling: Float[Array, " obs"]
    """The limit of that sum."""
    widening: Float[Array, "2 horizon obs"] | None = None
    """The factor that recent errors call for, and the standard error of its logarithm."""

    @classmethod
    def fit(
        cls,
        activities: np.ndarray,
        errors: np.ndarray,
        rows: int,
        observed: np.ndarray | None = None,
    ) -> "ErrorPaths":
        """From ``[windows, obs]`` and ``[windows, horizon, obs]``, of targets in so many rows.

        A path must be whole, so where its target was not ``observed`` it borrows the error of the
        last window whose target at that step was.
        """
        floor = FLOOR * activities.mean(axis=0) + 1e-6
        errors = errors / (activities + floor)[:, None]
        if observed is not None:
            counted = observed | ~observed.any(axis=0)
            windows = np.where(
                counted, np.arange(len(errors))[:, None, None], counted.argmax(axis=0)
            )
            errors = np.take_along_axis(errors, np.maximum.accumulate(windows), axis=0)
        own = np.quantile(abs(errors), LEVEL, axis=0) + 1e-12
        # Windows overlap, so the errors h steps ahead hold about one independent value in h.
        independent = np.maximum(rows / np.arange(1, len(own) + 1), 2)[:, None]
        # With few of them, a width is shrunk toward the shape that all channels share.
        logs, trust = np.log(own), independent / (independent + POOLING)
        shapes = (logs - logs.mean(axis=0))[:, (own > 1e-9).all(axis=0)]
        shape = np.median(shapes, axis=1, keepdims=True) if shapes.size else 0
        shrinkage = np.clip(np.exp((1 - trust) * (logs.mean(axis=0) + shape - logs)), 1 / 3, 3)
        student = stdtrit(independent, (1 + LEVEL) / 2) / ndtri((1 + LEVEL) / 2)
        kept = errors[np.linspace(0, len(errors) - 1, min(len(errors), MOST_PATHS)).astype(int)]
        fields = kept * student * shrinkage, floor, CEILING * (activities.max(axis=0) + floor)
        return cls(*(field.astype(np.float32) for field in fields))

    def sample(
        self, key: PRNGKeyArray, context: Array, horizon: int, count: int, short: bool = False
    ) -> Array:
        """``[count, horizon, obs]`` errors. Past the fitted steps, further paths are chained on.

        A ``short`` context says little of the activity, and counts as no calmer than usual.
        """
        paths, fitted = jnp.asarray(self.paths), self.paths.shape[1]
        # Each path also counts with its sign flipped: a few weeks' bias is no guide to the next.
        draws = jax.random.randint(key, (count, -(-horizon // fitted)), 0, 2 * len(paths))
        pieces = paths[draws // 2] * (1 - 2 * (draws % 2))[..., None, None]
        if self.widening is not None:
            # Few errors leave the factor in doubt, so each path draws its own, as in Student's t.
            factor, doubt = self.widening
            normal = jax.random.normal(jax.random.fold_in(key, 1), (count, 1, 1, 1))
            pieces *= factor * jnp.exp(doubt * (normal + doubt))
        if horizon > fitted:
            pieces += jnp.cumsum(pieces[:, :, -1:], axis=1) - pieces[:, :, -1:]
        errors = pieces.reshape(count, -1, paths.shape[2])[:, :horizon]
        least = self.floor / FLOOR if short else 0
        return errors * self.units(jnp.maximum(activity(context), least))

    def units(self, activities: Rows) -> Rows:
        """The size of a unit of the paths, after contexts of these activities, ``[..., obs]``."""
        return (activities + self.floor).clip(max=self.ceiling)  # type: ignore[arg-type, return-value]
