"""``fmrl predict`` with a model of a table."""

import jax
import numpy as np

from fmrl_jax.commands.predict.config import PredictConfig
from fmrl_jax.commands.predict.prediction import Prediction, refuse_flags, run_settings
from fmrl_jax.data.files.sources import open_table
from fmrl_jax.data.files.tables import fold
from fmrl_jax.dynamics.ranges import outside_scaler
from fmrl_jax.rewards import TableModel
from fmrl_jax.runs.files import csv_text
from fmrl_jax.transforms.features import WORDS


def predict_table(config: PredictConfig, model: TableModel) -> Prediction:
    """A prediction for each of the file's rows."""
    refuse_flags(config, "reward", "horizon", "context", "episode_index", "id", "time_unit")
    refuse_flags(config, "reward", "missing", "model", "network", "fixed_intervals")
    table = open_table(config.file, model.features.names)
    # The file's own columns are written too, because its empty rows are not read.
    found = {name: x.tolist() for name, x in model.predict(table, config.level).items()}
    taken = {fold(name) for name in found}
    columns = {
        name + "_recorded" * (fold(name) in taken): table.texts(name, WORDS)
        for name in table.names
        if name and table.names.count(name) == 1
    } | found
    return Prediction(
        csv=csv_text(list(columns), zip(*columns.values(), strict=True)),
        name=run_settings(config).get("method", "table-model"),
        verdict=f"Predicted {', '.join(model.targets)} for {len(table):,} row(s).",
        notes=list(table.notes),
        warnings=[
            f"{count:,} cell(s) of {name} are empty or hold a text that training hardly saw, and "
            "count as no information."
            for name, count in model.features.surprises(table).items()
        ]
        + [
            f"The input leaves the training range, so do not trust those rows: {finding}."
            for name, scaler, values in model.features.numbers(table)
            for finding in outside_scaler(jax.tree.map(np.ravel, scaler), values[:, None], (name,))
        ],
    )
