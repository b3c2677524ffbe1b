"""``fmrl predict`` with a run of ``reward``."""

from pathlib import Path
from typing import Any

from fmrl_jax.commands.predict.config import PredictConfig
from fmrl_jax.data.files.sources import open_table
from fmrl_jax.data.files.tables import fold
from fmrl_jax.errors import InputError
from fmrl_jax.runs.files import csv_text
from fmrl_jax.runs.folder import locate, read_config
from fmrl_jax.runs.models import load
from fmrl_jax.transforms.features import WORDS


def predict_table(config: PredictConfig) -> dict[str, Any]:
    """The CSV ``text``, with a row for each of the file's, and what the result says of it."""
    for name in ("horizon", "context", "episode_index", "missing", "model"):
        if getattr(config, name) not in (None, ()):
            raise InputError(f"`{name}` does not apply to a run of reward. Leave it out.")
    model, table = load(config.folder, config.run), open_table(config.file)
    # The file's own columns go beside the predictions, because its empty rows are not read.
    found = {name: x.tolist() for name, x in model.predict(table, config.level).items()}
    taken = {fold(name) for name in found}
    columns = {
        name + "_recorded" * (fold(name) in taken): table.texts(name, WORDS)
        for name in table.names
        if name and table.names.count(name) == 1
    } | found
    return {
        "text": csv_text(list(columns), zip(*columns.values(), strict=True)),
        "name": read_config(locate(Path(config.folder), config.run)[0])["config"]["method"],
        "verdict": f"Predicted {', '.join(model.targets)} for {len(table):,} row(s).",
        "notes": [],
        "warnings": [
            f"{count:,} cell(s) of {name} are empty or hold a text that training hardly saw, and "
            "count as no information."
            for name, count in model.features.surprises(table).items()
        ],
    }
