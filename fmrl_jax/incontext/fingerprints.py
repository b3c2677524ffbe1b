"""What tells whether a model's name still stands for the same model, when a run resumes."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from fmrl_jax.data import Schema
from fmrl_jax.dynamics.networks import make_network, network_fingerprint
from fmrl_jax.extras import local_digest
from fmrl_jax.incontext.named import identifier_of, kind_of
from fmrl_jax.interfaces import DynamicsNetwork, WorldModel

ROWS, STEPS, MOST_COLUMNS = 32, 2, 16


def built_in_fingerprints(
    names: Sequence[str], network: str | DynamicsNetwork, schema: Schema
) -> dict[str, str | Sequence[float] | None]:
    """Those of the local pretrained folders in the names, and of the network of ``ensemble``."""
    identifiers = dict.fromkeys(filter(None, map(identifier_of, names)))
    found: dict[str, str | Sequence[float] | None] = {
        f"model in {name}": local_digest(name) for name in identifiers
    }
    if "ensemble" in map(kind_of, names):
        found["network"] = network_fingerprint(make_network(network), schema)
    return found


def forecast_fingerprint(model: WorldModel, schema: Schema) -> list[float]:
    """What a model of the user's own forecasts from fixed rows, which changes with its code."""

    def waves(rows: int, columns: int) -> np.ndarray:
        return np.sin(np.outer(1 + np.arange(rows) / 3, 1 + np.arange(columns)) + rows)

    actions = waves(ROWS - 1 + STEPS, len(schema.actions))
    if schema.num_actions:
        actions = np.floor((actions + 1) / 2.001 * np.array(schema.num_actions))
    request: Any = waves(ROWS, len(schema.observations)), actions if schema.actions else None
    found = model.forecast(jax.random.key(0), *request, horizon=STEPS, num_samples=2)
    return np.asarray(found.mean)[:, :MOST_COLUMNS].ravel().tolist()
