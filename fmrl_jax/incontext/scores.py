"""The scores of a comparison, with intervals from resampling whole windows."""

from typing import Any

import numpy as np

from fmrl_jax import metrics
from fmrl_jax.incontext.stages import Arrays
from fmrl_jax.incontext.windows import Windows
from fmrl_jax.interfaces import Forecast
from fmrl_jax.metrics.calibration import LEVELS

RESAMPLES = 1000
_LOW, _HIGH = LEVELS.index(0.05), LEVELS.index(0.95)


def score_window(windows: Windows, index: int, forecast: Forecast) -> Arrays:
    """What is kept of one forecast. Paths are in the user's units, less the truth."""
    mean, scale = np.asarray(forecast.mean), windows.scale(index)
    errors = windows.difference(mean, windows.targets(index))
    samples = errors + windows.difference(np.asarray(forecast.samples), mean)
    counted, truth = ~np.isnan(scale) & windows.observed(index), np.zeros_like(errors)
    ranks = np.asarray(metrics.pit(samples, truth))
    pits = ranks[:, counted]
    covered = np.nan_to_num(_mean(np.asarray(metrics.coverage(ranks[:, None])), counted, (1,)))
    below = metrics.reliability(pits) if pits.size else np.zeros(len(LEVELS))
    lower, upper = np.quantile(samples, [0.05, 0.95], axis=0)
    return {
        "errors": errors,
        "lower": lower,
        "upper": upper,
        "below": np.asarray(below),
        "covered": np.asarray(covered),
        "scored": np.array(pits.shape[1]),
        "finite": np.array(np.isfinite(samples).all()),
        "mse": _mean((errors / scale) ** 2, counted),
        "crps": _mean(np.asarray(metrics.crps(samples, truth)) / scale, counted),
    }


class Scoreboard:
    """Every model is scored on the same resamples, so that two of them compare in pairs."""

    def __init__(self, windows: Windows) -> None:
        count = len(windows.starts)
        self.scales = np.stack([windows.scale(index) for index in range(count)])
        self._observed = np.stack([windows.observed(index) for index in range(count)])
        self._varying = ~np.isnan(self.scales)[:, None]
        self._counted = self._varying & self._observed
        targets = np.stack([windows.targets(index) for index in range(count)])
        self._targets = windows.difference(targets, windows.centre(targets))
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
        # The first row weighs every window once, and gives the scores themselves.
        self._weights = np.vstack([np.ones(count), draws]) / count

    def entry(self, found: Arrays) -> dict[str, Any]:
        """A model's metrics, their 95% intervals, and its errors by step and by dimension."""
        if not found["finite"].all():
            return {"status": "diverged", "metrics": {}}
        values = self.resampled(found)
        squares = (found["errors"] / self.scales[:, None]) ** 2
        cells = self._counted.sum(axis=2)
        return {
            "status": "finished",
            "metrics": {name: x[0] for name, x in values.items()}
            | {"seconds": found["seconds"].sum()},
            "intervals": {name: interval(x[1:]) for name, x in values.items()},
            "mse_by_step": _mean(squares, self._counted, (0, 2)),
            "mse_by_dimension": _mean(squares, self._counted, (0, 1)),
            "rmse_by_dimension": np.sqrt(_mean(found["errors"] ** 2, self._observed, (0, 1))),
            "mse_by_window": found["mse"],
            "coverage_90_by_step": _mean(found["covered"], cells, (0,)),
            "reliability": np.average(found["below"], 0, found["scored"]),
        }

    def resampled(self, found: Arrays) -> Arrays:
        """Each metric on the windows as they are, and then on each resample."""
        weights = self._weights * found["scored"]
        with np.errstate(invalid="ignore"):  # A resample may hold only constant windows.
            weights /= weights.sum(axis=1, keepdims=True)
        below = weights @ found["below"]
        return {
            "mse": weights @ np.nan_to_num(found["mse"]),
            "r2_mean": np.array([self._r2(found["errors"], row) for row in self._weights]),
            "ks": np.abs(below - LEVELS).max(axis=1),
            "ece": np.abs(below - LEVELS).mean(axis=1),
            "crps": weights @ np.nan_to_num(found["crps"]),
            "coverage_90": below[:, _HIGH] - below[:, _LOW],
        }

    def one_step_error(self, errors: np.ndarray) -> float:
        """The MSE of ``[windows, steps, obs]`` errors at the first step."""
        return float(_mean((errors[:, :1] / self.scales[:, None]) ** 2, self._counted[:, :1]))

    def _r2(self, errors: np.ndarray, weights: np.ndarray) -> float:
        targets, cells = self._targets, weights[:, None, None] * self._observed
        centred = targets - _mean(targets, cells, (0,))
        variance, error = (_mean(x**2, cells, (0,)) for x in (centred, errors))
        highest = targets.max(axis=0, where=cells > 0, initial=-np.inf)
        kept = ((targets < highest) & (cells > 0)).any(axis=0) & self._varying.any(axis=0)
        return float(1 - _mean(error / np.where(kept, variance, 1), kept))


def interval(resampled: np.ndarray) -> list[float] | None:
    """The central 95% of resampled values; None where a single window leaves no spread."""
    known = resampled[~np.isnan(resampled)]
    return np.quantile(known, [0.025, 0.975]).tolist() if known.size and np.ptp(known) else None


def _mean(values: np.ndarray, kept: np.ndarray, axis: tuple[int, ...] | None = None) -> np.ndarray:
    """The mean of what is kept, or NaN if that is nothing. ``kept`` may hold weights."""
    kept = np.broadcast_to(kept, values.shape)
    with np.errstate(invalid="ignore"):
        return np.asarray((np.where(kept, values, 0) * kept).sum(axis) / kept.sum(axis))
