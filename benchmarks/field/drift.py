"""The intervals of ``fit``'s models on the test parts of machines' logs, fixed and adapted."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.field.machine_logs import MACHINES, Machine
from benchmarks.tables import show as show
from fmrl_jax import metrics
from fmrl_jax.dynamics import adapt_intervals, fit_dynamics

NAMES = "tanks", "reactor", "building"
HORIZON, FORECASTS, SAMPLES = 20, 100, 200


def _row(name: str, machine: Machine) -> dict[str, Any]:
    model = fit_dynamics(machine.train, horizon=HORIZON, **machine.known)
    test, context = machine.tests["test"], max(machine.context, model.history)
    assert test.actions is not None
    recorded = np.where(True if test.observed is None else test.observed, test.observations, np.nan)
    segments = zip(test.bounds[:-1], test.bounds[1:], strict=True)
    starts = [(a, now) for a, b in segments for now in range(a + context, b - HORIZON)]
    scores = []
    for first, now in starts[:: max(len(starts) // FORECASTS, 1)]:
        rows, actions = test.observations[now - context : now], test.actions[now - context :]
        request = jax.random.key(now), rows, actions[: context - 1 + HORIZON]
        truth = recorded[now : now + HORIZON]
        for one in (model, adapt_intervals(model, recorded[first:now], test.actions[first:now])):
            found = one.forecast(*request, horizon=HORIZON, num_samples=SAMPLES)
            lower, upper = one.coordinates.interval(found, 0.9)
            scale = np.asarray(one.coordinates.observations.scale)
            errors = (np.asarray(found.samples) - truth) / scale
            crps = metrics.crps(np.nan_to_num(errors), np.zeros(truth.shape))
            inside = (lower <= truth) & (truth <= upper)
            scores.append(np.where(np.isnan(truth), np.nan, np.array([inside, crps])))
    fixed, adapted = (np.nanmean(scores[kind::2], axis=(0, 2, 3)) for kind in (0, 1))
    return {
        "machine": name,
        "coverage_90": adapted[0],
        "fixed_coverage_90": fixed[0],
        "crps": adapted[1],
        "fixed_crps": fixed[1],
    }


def run(folder: str) -> dict[str, Any]:
    return {"rows": [_row(name, MACHINES[name](Path(folder))) for name in NAMES]}
