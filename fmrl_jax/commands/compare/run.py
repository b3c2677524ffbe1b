"""``fmrl compare``."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.results import write_result
from fmrl_jax.commands.common.sources import (
    CONTEXT_EPISODES,
    InMemory,
    as_paths,
    read_sources,
    source_settings,
)
from fmrl_jax.commands.common.world_models import StoredModel
from fmrl_jax.commands.compare.config import CompareConfig
from fmrl_jax.commands.compare.report import compare_figures, compare_verdict
from fmrl_jax.incontext.comparison import Comparison, check_labels
from fmrl_jax.incontext.fingerprints import built_in_fingerprints
from fmrl_jax.incontext.named import FOLDER, from_settings, kind_of, refuse_idle_network
from fmrl_jax.incontext.windows import Windows, cut_windows
from fmrl_jax.interfaces import Env, WorldModel
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import CONFIG, open_folder
from fmrl_jax.runs.ledger import Ledger
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import check_settings


@command
def compare(
    config: CompareConfig,
    data: InMemory | Env | None = None,
    *,
    models: Mapping[str, WorldModel] | None = None,
) -> dict[str, Any]:
    """Score world models on the same windows, and write a run folder.

    ``incontext.compare_models`` gives the same scores without a folder.

    Args:
        config: The command's flags.
        data: Recordings in memory, or a task of your own, in place of ``config.sources``.
        models: Your own, under their names. They follow ``config.models`` in the result, and are
            never resumed.

    Returns:
        What the folder's ``result.json`` holds.
    """
    config = replace(config, sources=as_paths(config.sources), models=as_paths(config.models))
    check_settings(config)
    names, own = config.models, dict(models or {})
    check_labels([*names, *own])
    folders = [name for name in names if kind_of(name) == FOLDER]
    if not folders:  # Otherwise it depends on what they hold.
        refuse_idle_network(config.network, names)
    out = None if config.out is None else Path(config.out)
    with Stopwatch() as stopwatch, open_folder(out, "compare", source_settings(config)) as folder:
        steps = {"--context or --horizon": (config.context or 1) - 1 + (config.horizon or 1)}
        sources = read_sources(config, folder, data, episodes=CONTEXT_EPISODES, steps=steps)
        windows, schema = cut_windows(sources.data, config, sources.label), sources.data.schema
        stored = {name: StoredModel.open(Path(name), schema, config.network) for name in folders}
        if not any(model.needs_network for model in stored.values()):
            refuse_idle_network(config.network, names)
        sizes = schema, windows.context, windows.horizon
        named = {
            name: stored.get(name) or from_settings(name, config, *sizes, allow_broken=True)
            for name in names
        }
        origins = b"".join((model.folder / CONFIG).read_bytes() for model in stored.values())
        folder.begin(
            hashlib.sha256(sources.digest.encode() + origins).hexdigest(),
            fingerprints={
                "task": sources.fingerprint,
                **built_in_fingerprints(names, config.network, schema),
                **{f"model in {name}": model.fingerprint() for name, model in stored.items()},
            },
        )
        sources.keep(folder)
        notes = [*sources.data.notes, *windows.notes]
        warnings = windows.warnings + _trained_on(stored, windows)
        announce(config, notes, warnings, folder.path)

        ledger = Ledger(folder.path, config.checkpoint_every)
        comparison = Comparison(windows, config, named | own, {x: x for x in names}, ledger.run)
        result = plain(
            {
                "command": "compare",
                "config": asdict(config)
                | sources.chosen
                | {"context": windows.context, "horizon": windows.horizon},
                "data": sources.describe() | {"window_starts": windows.starts},
                **comparison.summary(),
                "notes": notes,
                "warnings": warnings,
                "out": folder.path,
            }
        )
        result["verdict"] = compare_verdict(result)
        figures = compare_figures(comparison)
        return write_result(result, figures, stopwatch, 0, resumed_items=ledger.resumed_items)


def _trained_on(stored: Mapping[str, StoredModel], windows: Windows) -> list[str]:
    warnings, targets = [], windows.starts[:, None] + np.arange(windows.horizon)
    for name, model in stored.items():
        if count := int(model.has_seen(windows.data)[targets].any(axis=1).sum()):
            warnings.append(
                f"{name} was trained on these rows: it has seen the answers of {count:,} of the "
                f"{len(targets):,} windows, which flatters its scores."
            )
    return warnings
