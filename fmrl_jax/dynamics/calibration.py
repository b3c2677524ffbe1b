"""Intervals that hold at each step of the horizon, set from errors on validation windows."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from fmrl_jax.pytrees import Node

LEVEL = 0.9
SPREAD_SHARES = (0.0, 0.25, 0.5, 0.75, 0.9)
TRUSTING_SHARES = (*SPREAD_SHARES, 0.99, 0.9999, 0.999999)
"""For a model whose variances differ by orders of magnitude, and rightly so."""
MOST_SPREAD = 10
TINY = 1e-12


class Calibration(Node):
    """Turns a model's own deviations from its mean into those of what will be observed.

    A calibrated deviation is ``spread`` times the model's own, plus Gaussian ``noise``. The share
    ``lasting`` of that noise's variance keeps its sign along a path, as a wrong state does; the
    rest is drawn afresh at each step, as a sensor's noise is. Past the last step, its values hold.
    """

    spread: Float[Array, "horizon obs"]
    noise: Float[Array, "horizon obs"]
    lasting: Float[Array, "horizon obs"]

    @classmethod
    def neutral(cls, horizon: int, size: int) -> "Calibration":
        """The calibration that changes nothing."""
        ones: Any = np.ones((horizon, size), np.float32)
        return cls(spread=ones, noise=0 * ones, lasting=0 * ones)

    @classmethod
    def fit(
        cls,
        errors: Float[np.ndarray, "windows horizon obs"],
        variances: Float[np.ndarray, "windows horizon obs"],
        observed: Bool[np.ndarray, "windows horizon obs"] | None = None,
        shares: tuple[float, ...] = SPREAD_SHARES,
    ) -> "Calibration":
        """Match the errors' variance, and trust the model's own as far as it foretells them.

        That is for one of these ``shares`` of the whole variance.

        Only ``observed`` errors set the widths. The others, against interpolated targets, serve
        only to tell how long an error lasts.
        """
        mean = partial(np.mean, axis=0, where=True if observed is None else _counted(observed))
        usual = mean(variances)
        relative = np.where(usual > TINY, variances / np.maximum(usual, TINY), 1)

        def laplace_cost(share: float) -> np.ndarray:
            # Errors have heavy tails, and a Gaussian cost would hang on the worst window.
            widths = np.sqrt(1 - share + share * relative)
            return np.log(mean(np.abs(errors) / widths) + TINY) + mean(np.log(widths))

        costs = np.stack([_smooth(laplace_cost(share)) for share in shares])
        total, of_all = mean(errors**2), np.mean(errors**2, axis=0)
        lagged = np.mean(errors[:, 1:] * errors[:, :-1], axis=0)
        correlation = lagged / (np.sqrt(of_all[1:] * of_all[:-1]) + TINY)
        lasting = np.concatenate([correlation[:1], correlation]) if len(lagged) else 0 * total
        # An error that lasts is the model's, not the sensor's. Away from the validation rows it
        # grows with the model's spread, though those rows may be too alike to show it.
        share = np.maximum(np.take(shares, costs.argmin(axis=0)), 0.95 * lasting)
        # Members that agree by chance must not have their differences blown up.
        share = np.minimum(_smooth(share), MOST_SPREAD**2 * usual / (total + TINY))
        fields: list[Any] = [
            np.sqrt(share * total / np.maximum(usual, TINY**2)),
            np.sqrt((1 - share) * total),
            np.clip((lasting - share) / (1 - share), 0, 1),
        ]
        return cls(*(field.astype(np.float32) for field in fields))

    def widened(
        self,
        stretches: Float[np.ndarray, "windows horizon obs"],
        observed: Bool[np.ndarray, "windows horizon obs"] | None = None,
    ) -> "Calibration":
        """Rescale each step so that ``LEVEL`` of the windows fall inside their interval."""
        if observed is None:
            factor = _conformal(stretches)
        else:
            counted, factor = _counted(observed), np.empty(stretches.shape[1:], np.float32)
            for step, column in np.ndindex(factor.shape):
                factor[step, column] = _conformal(stretches[counted[:, step, column], step, column])
        return self.times(factor)

    def times(self, factor: Float[np.ndarray, "horizon obs"]) -> "Calibration":
        """The calibration whose intervals are so many times as wide."""
        return self.replace(spread=self.spread * factor, noise=self.noise * factor)

    def over(self, horizon: int) -> "Calibration":
        """The values for the first ``horizon`` steps."""
        steps = np.minimum(np.arange(horizon), len(self.spread) - 1)
        return jax.tree.map(lambda values: values[steps], self)

    def apply(
        self, key: PRNGKeyArray, deviations: Float[Array, "samples horizon obs"]
    ) -> Float[Array, "samples horizon obs"]:
        count, horizon, size = deviations.shape
        steps = self.over(horizon)
        draws = jax.random.normal(key, (count, horizon + 1, size))
        lasting, fresh = draws[:, :1], draws[:, 1:]
        noise = jnp.sqrt(steps.lasting) * lasting + jnp.sqrt(1 - steps.lasting) * fresh
        return steps.spread * deviations + steps.noise * noise


def stretch_needed(
    errors: Float[np.ndarray, "windows horizon obs"],
    deviations: Float[np.ndarray, "windows samples horizon obs"],
) -> Float[np.ndarray, "windows horizon obs"]:
    """By how much each central interval must be scaled to reach its truth."""
    ordered = np.sort(np.moveaxis(deviations, 1, -1), axis=-1)
    # A new draw falls below the k-th of S samples with probability k / (S + 1).
    place = max((ordered.shape[-1] + 1) * (1 - LEVEL) / 2 - 1, 0)
    index, part = int(place), place % 1
    low = (1 - part) * ordered[..., index] + part * ordered[..., index + 1]
    high = (1 - part) * ordered[..., -1 - index] + part * ordered[..., -2 - index]
    return np.abs(errors) / np.maximum(np.where(errors > 0, high, -low), TINY)


def _conformal(stretches: Float[np.ndarray, "windows ..."]) -> Float[np.ndarray, "..."]:
    """The quantile that a further window stays below with the chance ``LEVEL``."""
    rank = min(1.0, LEVEL * (1 + 1 / len(stretches)))
    return np.quantile(stretches, rank, axis=0).astype(np.float32)


def _counted(observed: Bool[np.ndarray, "windows horizon obs"]) -> np.ndarray:
    """A step at which a slow sensor was read in no window has only its interpolated targets."""
    return observed | ~observed.any(axis=0)


def _smooth(values: Float[np.ndarray, "horizon obs"]) -> Float[np.ndarray, "horizon obs"]:
    """A moving average over a fifth of the horizon."""
    reach = len(values) // 10
    padded = np.pad(values, ((reach, reach), (0, 0)), mode="edge")
    return np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, axis=0).mean(axis=-1)
