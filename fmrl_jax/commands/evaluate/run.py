"""``fmrl evaluate``."""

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
from fmrl_jax.commands.evaluate.config import EvaluateConfig
from fmrl_jax.commands.evaluate.report import evaluate_figures, evaluate_verdict
from fmrl_jax.incontext.baselines import ContextMean
from fmrl_jax.incontext.evaluation import BASELINE, EpisodeStarts, check_model
from fmrl_jax.incontext.fingerprints import built_in_fingerprints
from fmrl_jax.incontext.named import from_settings, is_built_in
from fmrl_jax.interfaces import Env, WorldModel
from fmrl_jax.metrics.ties import is_tie
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import open_folder
from fmrl_jax.runs.ledger import Ledger
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import check_settings


@command
def evaluate(
    config: EvaluateConfig, data: InMemory | Env | None = None, *, model: WorldModel | None = None
) -> dict[str, Any]:
    """Estimate a policy's return from the start of its episodes, and write a run folder.

    ``incontext.estimate_return`` gives the same estimate without a folder.

    Args:
        config: The command's flags.
        data: Recordings in memory, or a task of your own, in place of ``config.sources``.
        model: Your own, for ``incontext.forecast_rewards``. ``config.model`` then only names it,
            and it is never resumed.

    Returns:
        What the folder's ``result.json`` holds.
    """
    config = replace(config, sources=as_paths(config.sources), model=as_paths(config.model)[0])
    check_settings(config)
    name = config.model
    check_model(name if model is None else model, config)
    resumes = model is None and is_built_in(name)
    out = None if config.out is None else Path(config.out)
    with Stopwatch() as stopwatch, open_folder(out, "evaluate", source_settings(config)) as folder:
        steps = {"--context": config.context or 1}
        sources = read_sources(config, folder, data, episodes=CONTEXT_EPISODES, steps=steps)
        starts = EpisodeStarts.cut(sources.data, config, sources.label)
        if model is None:
            model = from_settings(name, config, starts.schema, starts.context, starts.horizon)
        # Without future actions, an ensemble trains on none.
        unforced = replace(starts.schema, actions=(), inputs=(), num_actions=None)
        known = built_in_fingerprints([name], config.network, unforced) if resumes else {}
        folder.begin(sources.digest, fingerprints={"task": sources.fingerprint, **known})
        sources.keep(folder)
        notes = [*sources.data.notes, *starts.notes]
        announce(config, notes, starts.warnings, folder.path)

        ledger = Ledger(folder.path, config.checkpoint_every)
        ours = starts.forecast(model, config, ledger.run, "model" if resumes else None, name)
        repeated = starts.forecast(ContextMean(), config, ledger.run, BASELINE, BASELINE)
        entry, baseline = starts.entry(ours), starts.entry(repeated)
        result = plain(
            {
                "command": "evaluate",
                "config": asdict(config)
                | sources.chosen
                | {"context": starts.context, "horizon": starts.horizon},
                "data": sources.describe() | {"episodes_used": len(starts.rows)},
                "runs": [{"name": name, "seed": config.seed, "hparams": {}, **entry}],
                "baselines": {BASELINE: baseline["metrics"]},
                "ties": [BASELINE] * _is_tie(entry, baseline),
                "notes": notes,
                "warnings": starts.warnings,
                "out": folder.path,
            }
        )
        result["verdict"] = evaluate_verdict(result)
        entries = {name: entry, BASELINE: baseline}
        figures = evaluate_figures(starts, entries, ours) if entry["metrics"] else []
        return write_result(result, figures, stopwatch, 0, resumed_items=ledger.resumed_items)


def _is_tie(*entries: dict[str, Any]) -> bool:
    """Whether two estimates miss the episodes' recorded returns by amounts within the noise."""
    if not all("relative_error" in entry["metrics"] for entry in entries):
        return False
    ours, theirs = (
        np.abs([row["estimated_return"] - row["recorded_return"] for row in entry["episodes"]])
        for entry in entries
    )
    known = ~np.isnan(ours)
    return is_tie(ours[known], theirs[known])
