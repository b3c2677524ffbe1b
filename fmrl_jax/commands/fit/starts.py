"""The model that ``fit --init`` trains on from, and the columns that it brings."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.commands.common.sources import Sources
from fmrl_jax.commands.fit.config import FitConfig
from fmrl_jax.data.files.tables import matching
from fmrl_jax.data.overlap import recognised_rows
from fmrl_jax.dynamics import Ensemble
from fmrl_jax.dynamics.plan import Plan
from fmrl_jax.dynamics.transfer import renamed, require_ensemble
from fmrl_jax.envs.make import is_task
from fmrl_jax.errors import InputError, MissingColumnError
from fmrl_jax.runs.folder import locate, require_command
from fmrl_jax.runs.models import load, load_seen


def initial_model(config: FitConfig, given: Ensemble | None) -> Ensemble | None:
    """That of the config's folder, or the one that the caller passed."""
    if config.init is None:
        if given is None and config.init_map:
            raise InputError("`init_map` names the columns of `init`. Give both, or neither.")
        return None if given is None else require_ensemble(given)
    if given is not None:
        raise InputError("`init` is given twice, in the config and in memory. Give one.")
    require_command(Path(config.init), ["fit", "save"])
    network: Any = None if config.network == "auto" else config.network
    return require_ensemble(load(config.init, network=network))


def seen_before(config: FitConfig) -> np.ndarray:
    """The fingerprints of the rows that the model of ``init`` saw, as far as its folder tells."""
    if config.init is None:
        return np.zeros(0, np.uint64)
    return load_seen(locate(Path(config.init), 0)[0])


def seen_warnings(plan: Plan, known: np.ndarray) -> list[str]:
    """Warnings about held-out rows that have these fingerprints."""
    if plan.transfer is None:
        return []
    order, found = list(plan.transfer.network.observations), []
    for name, part in {"validation": plan.split.validation, "test": plan.test}.items():
        seen = recognised_rows(replace(part, observations=part.observations[:, order]), known)
        if seen.any():
            found.append(
                f"The model of `init` has seen {seen.sum():,} of the {len(seen):,} {name} rows, so "
                "the scores on them flatter it."
            )
    return found


def read_for(
    model: Ensemble | None, config: FitConfig, read: Callable[[FitConfig], Sources]
) -> Sources:
    """The config's data. From files, that is the model's columns where it names none itself."""
    if model is None or not config.sources or any(map(is_task, config.sources)):
        return read(config)
    own = renamed(model.schema, config.init_map)
    roles = {"observations": own.observations, "angles": own.angles}
    if config.observations:
        angles = (x for name in own.angles for x in matching(name, config.observations))
        roles = {"angles": tuple(angles)}
    if not (config.actions or config.inputs):
        roles |= {"actions": own.controls, "inputs": own.inputs}
    unset: dict[str, Any] = {
        role: names for role, names in roles.items() if not getattr(config, role)
    }
    try:
        return read(replace(config, **unset))
    except MissingColumnError as error:
        if not any(error.column in names for names in unset.values()):
            raise
        raise InputError(f"{error} That name is from `init`: give yours with `init_map`.") from None
