"""A torch forecaster as the NumPy functions that the bridge calls."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fmrl_jax.pretrained.placement import move, torch_device

SERIES_ON_A_CPU, VALUES_ON_AN_ACCELERATOR = 32, 2**17
"""Read at once. The second is 256 series of 512 rows, for which a gradient still fits in memory."""


class TorchSeries:
    """``forward(series, steps)`` gives the forecasts, or those and the inputs of the head.

    ``joint(series, covariates, steps)`` does the same for ``[tables, columns, rows]``, whose
    covariates go on for ``steps`` more rows.
    """

    def __init__(
        self,
        model: Any,
        forward: Callable[[Any, int], Any],
        *,
        context: int,
        horizon: int,
        features: int = 0,
        needs_head: bool = False,
        joint: Callable[[Any, Any, int], Any] | None = None,
    ) -> None:
        self.context, self.horizon, self.joint = context, horizon, joint
        self.features, self.needs_head = features, needs_head
        self._device = torch_device()
        move(model, self._device, torch.float32).requires_grad_(False)
        self._forward = forward
        self._lock = threading.Lock()  # Several devices may call at once, and models keep state.

    def series_at_once(self, rows: int) -> int:
        """How many series of so many rows the model should get in one call."""
        if self._device.type == "cpu":
            return SERIES_ON_A_CPU
        # A model may pad a short context to this length.
        return max(VALUES_ON_AN_ACCELERATOR // max(rows, min(self.context, 512)), SERIES_ON_A_CPU)

    def read(self, steps: int, series: np.ndarray) -> tuple[np.ndarray, ...]:
        with self._lock, torch.no_grad():
            return tuple(part.cpu().numpy() for part in self._outputs(self._tensor(series), steps))

    def read_tables(self, series: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """As far as the covariates go. Past its own horizon, the model reads its forecasts."""
        assert self.joint is not None
        seen, known = self._tensor(series), self._tensor(covariates)
        with self._lock, torch.no_grad():
            while (rows := seen.shape[2]) < known.shape[2]:
                first, steps = max(rows - self.context, 0), min(known.shape[2] - rows, self.horizon)
                more = self.joint(seen[..., first:], known[..., first : rows + steps], steps)
                seen = torch.cat([seen, more[..., :steps]], dim=2)
        return seen[..., series.shape[2] :].cpu().numpy()

    def gradient(self, steps: int, cotangent: Any, series: np.ndarray) -> tuple[np.ndarray]:
        inputs = self._tensor(series).requires_grad_()
        with self._lock, torch.enable_grad():
            pairs = zip(self._outputs(inputs, steps), cotangent, strict=True)
            total = sum((output * self._tensor(weight)).sum() for output, weight in pairs)
            (found,) = torch.autograd.grad(total, inputs)
        # The models divide by a deviation, whose slope is infinite where a series is constant.
        return (found.nan_to_num(0, 0, 0).cpu().numpy(),)

    def _outputs(self, series: Any, steps: int) -> tuple[Any, Any]:
        found = self._forward(series, steps)
        forecast, features = found if self.features else (found, series[:, :0])
        return forecast[:, :steps], features

    def _tensor(self, values: np.ndarray) -> Any:
        return torch.tensor(values, dtype=torch.float32, device=self._device)


def scaled_features(features: Any, series: Any) -> Any:
    """A head's inputs and a one for its bias, times the deviation that its output is scaled by."""
    return torch.nn.functional.pad(features, (0, 1), value=1.0) * deviation(series)


def deviation(series: Any) -> Any:
    return (series.var(dim=1, correction=0, keepdim=True) + 1e-10).sqrt()
