"""What ``fmrl forecast`` tells the user before it trains."""

import numpy as np

from fmrl_jax.adapters.plan import CONTEXT, Plan
from fmrl_jax.commands.forecast.config import ForecastConfig
from fmrl_jax.data.files.tables import listed
from fmrl_jax.data.series_windows import FEWEST_WINDOWS
from fmrl_jax.dynamics.window_sizes import FEWEST_HORIZONS


def plan_notes(config: ForecastConfig, plan: Plan) -> list[str]:
    """What was settled in place of the user."""
    notes, split, names = [], plan.split, np.array(plan.series.schema.observations)
    if config.context is None and split.context < CONTEXT:
        notes.append(f"The context is {split.context:,} rows, to fit the data and the model.")
    if split.recorded < split.context:
        notes.append(
            f"Some windows have only {split.recorded:,} rows before them, and the model reads "
            f"{split.context:,}. The rest is filled with each column's mean and seasonal pattern."
        )
    if config.adapter == "auto" and not plan.adapts:
        notes.append(
            f"No adapter is tried, as {len(names):,} series are too many to learn one from "
            f"{split.size('training'):,} training rows. --adapter names one all the same."
        )
    if config.horizon is None:
        notes.append(f"The horizon is {split.horizon:,} steps. --horizon sets another.")
    if constant := list(names[np.asarray(plan.scaler.scale) == 0]):
        notes.append(
            f"Constant in the training rows, so kept so and not scored: {listed(constant)}."
        )
    return notes


def plan_warnings(plan: Plan) -> list[str]:
    """Warnings of what a short or broken series leaves to score on."""
    split, warnings = plan.split, []
    fewest = min(len(split.windows(part)) for part in ("validation", "test"))
    if fewest < FEWEST_HORIZONS * max(split.horizon, FEWEST_WINDOWS) - split.horizon:
        warnings.append(
            f"Validation or test has only {fewest:,} overlapping windows for a horizon of "
            f"{split.horizon:,}, so scores and intervals are rough. Give more rows, or lower "
            "`horizon`."
        )
    if split.horizon < (plan.settings.horizon or 0):
        warnings.append(f"The series is so short that only {split.horizon:,} steps are scored.")
    gaps = np.sum(~plan.series.follows) - len(plan.series.starts)
    if gaps and np.median(split.unbroken[split.windows("test") - 1]) < split.context / 2:
        warnings.append(
            f"{gaps:,} gap(s) in the clock leave the model little context. If the rows should be "
            "joined across them, give `gaps='ignore'`."
        )
    return warnings
