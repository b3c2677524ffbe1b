"""How a table's model does on rows, and the policy that ignores its inputs."""

import jax
import numpy as np
from scipy.special import log_softmax, ndtri

from fmrl_jax.interfaces import Params
from fmrl_jax.metrics import r2
from fmrl_jax.metrics.classes import auc
from fmrl_jax.rewards.learner import Rows
from fmrl_jax.rewards.policies import RowPolicy, TableModel


def score(model: TableModel, rows: Rows) -> dict[str, float]:
    """The NLL of numbers is that of a whole row, in the table's units."""
    found, targets = model.policy.of_rows(rows.inputs), rows.targets
    if model.scaler is None:
        logs = log_softmax(found.logits.astype(float), axis=1)
        return {
            "accuracy": np.mean(logs.argmax(axis=1) == targets),
            "auc": auc(logs, targets),
            "nll": -logs[np.arange(len(logs)), targets].mean(),
        }
    scales, errors = np.asarray(model.scaler.scale, float), found.mean - targets
    logs = jax.jit(jax.vmap(type(found).log_prob))(found, targets)
    explained = np.ma.masked_invalid(r2(found.mean, targets))
    return {
        "mse": np.mean(errors**2, dtype=float),
        "r2_mean": explained.mean(keepdims=True).filled(np.nan)[0],
        "nll": np.log(scales[scales > 0]).sum() - np.mean(np.asarray(logs), dtype=float),
        "coverage_90": np.mean(abs(errors) <= ndtri(0.95) * np.asarray(found.deviations)),
    }


def constant_policy(training: Rows, classes: int) -> RowPolicy:
    """The classes' shares, or the targets' means and deviations."""
    size = classes or training.targets.shape[1]
    bias = np.zeros(size)
    if classes:
        bias = np.log(np.bincount(training.targets, minlength=classes) + 1e-3)
    head = {"kernel": np.zeros((training.inputs.shape[1], size)), "bias": bias}
    params: dict[str, Params] = {"network": {"params": {"layers": {"head": head}}}}
    return RowPolicy((), params if classes else params | {"log_scale": np.zeros(size)})
