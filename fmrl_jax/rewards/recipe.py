"""The whole method of ``fmrl reward``, as a function of a table."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Shaped

from fmrl_jax.data.files.sources import Source, open_table
from fmrl_jax.errors import DivergedError, InputError
from fmrl_jax.rewards.plan import make_plan
from fmrl_jax.rewards.policies import TableModel, named_columns
from fmrl_jax.rewards.settings import RewardSettings
from fmrl_jax.rewards.training import PolicyTraining
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer
from fmrl_jax.settings import make_settings


def fit_table_model(
    data: Source | Float[ArrayLike, "rows inputs"],
    target: str | Sequence[str] | Shaped[ArrayLike, "rows *targets"],
    *,
    seed: int = 0,
    trainer: Trainer | None = None,
    **settings: object,
) -> TableModel:
    """Learn a reward from a table of right answers, and train on it by policy gradient.

    The rows are split at random. The policy trains on the first part, and keeps the weights that
    did best on the second. The third is left out, as the test rows of ``fmrl reward``.

    Args:
        data: A file, a DataFrame or named columns; or a ``[rows, inputs]`` array.
        target: With named columns, the name or names of those to predict. With an array, what to
            predict: ``[rows]`` numbers or labels, which the model calls ``target``, or
            ``[rows, targets]`` numbers, which it calls ``target_0``, ``target_1`` and so on.
        seed: The seed of training.
        trainer: One with a folder adds checkpoints, a log and progress.
        **settings: Any other fields of ``RewardSettings``.

    Returns:
        The model that ``fmrl reward`` stores for the same settings.

    Raises:
        DivergedError: If training diverged.
    """
    if isinstance(data, np.ndarray | jax.Array | list | tuple):
        values, inputs = np.asarray(target), named_columns("data", data)
        targets = (
            {"target": values} if values.ndim == 1 else named_columns("target", values, "target")
        )
        if len(values) != len(data):
            raise InputError(
                f"`data` has {len(data):,} rows and `target` {len(values):,}. With an array as "
                "`data`, give the values to predict as `target`, one for each row."
            )
        data, target = inputs | targets, list(targets)
    names = [target] if isinstance(target, str) else target
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InputError("`data` has named columns, so give `target` the names of some of them.")
    given = make_settings(RewardSettings, {**settings, "target": names, "seed": seed})
    plan = make_plan(given, open_table(data, given.target), 1)  # type: ignore[arg-type]
    training = PolicyTraining(plan, [Run(seed, given.hparams)], trainer or Trainer())
    (model,) = plan.models(training.train(given.method))
    if model is None:
        raise DivergedError("Training diverged, so there is no model. Lower `learning_rate`.")
    return model
