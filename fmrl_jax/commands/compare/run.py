"""``fmrl compare``."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import jax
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
from fmrl_jax.commands.common.world_models import SIMPLE, Stored, kind_of, world_model
from fmrl_jax.commands.compare.config import CompareConfig
from fmrl_jax.commands.compare.report import compare_figures, compare_verdict
from fmrl_jax.commands.compare.scores import Scoreboard, interval, score_window
from fmrl_jax.commands.compare.windows import Windows, cut_windows
from fmrl_jax.errors import InputError
from fmrl_jax.incontext.backtests import FEWEST_ROWS
from fmrl_jax.interfaces import Forecast, WorldModel
from fmrl_jax.runs.checkpoints import Arrays
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import CONFIG, open_folder
from fmrl_jax.runs.ledger import Ledger
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import check_settings


@command
def compare(
    config: CompareConfig,
    data: InMemory | None = None,
    *,
    models: Mapping[str, WorldModel] | None = None,
) -> dict[str, Any]:
    """Score world models on the same windows, and write a run folder.

    ``data`` is recordings in memory, in place of ``config.sources``. ``models`` holds your own
    under their names; they follow ``config.models`` in the result, and are never resumed.
    """
    config = replace(config, sources=as_paths(config.sources), models=as_paths(config.models))
    check_settings(config)
    own = dict(models or {})
    names = [*config.models, *own]
    if not names or len(set(names)) < len(names):
        raise InputError("--models needs one name or more, and each of them once.")
    kinds = {name: kind_of(name) for name in config.models}
    out = None if config.out is None else Path(config.out)
    with Stopwatch() as stopwatch, open_folder(out, "compare", source_settings(config)) as folder:
        steps = {"--context or --horizon": (config.context or 1) - 1 + (config.horizon or 1)}
        sources = read_sources(config, folder, data, episodes=CONTEXT_EPISODES, steps=steps)
        windows = cut_windows(config, sources)
        sizes = sources.data.schema, windows.context, windows.horizon
        named = {name: world_model(name, config, *sizes, trial=True) for name in config.models}
        stored = {name: model for name, model in named.items() if isinstance(model, Stored)}
        warnings = windows.warnings + _trained_on(stored, windows)
        origins = b"".join((model.folder / CONFIG).read_bytes() for model in stored.values())
        folder.begin(hashlib.sha256(sources.digest.encode() + origins).hexdigest())
        sources.keep(folder)
        notes = [*sources.data.notes, *windows.notes]
        announce(config, notes, warnings, folder.path)

        ledger = Ledger(folder.path, config.checkpoint_every)
        trial = _Trial(config, windows, Scoreboard(windows), ledger)
        outcomes = {
            name: trial.run(name, model, f"model{place}" if name in named else None)
            for place, (name, model) in enumerate((named | own).items())
        }
        typed = {kind: name for name, kind in kinds.items()}
        baselines = {
            kind: outcomes[typed[kind]]
            if kind in typed
            else trial.run(kind, world_model(kind, config, *sizes), kind)
            for kind in SIMPLE
        }
        everyone = outcomes | {
            k: v for k, v in baselines.items() if k not in typed and k not in own
        }
        result = plain(
            {
                "command": "compare",
                "config": asdict(config) | {"context": windows.context, "horizon": windows.horizon},
                "data": sources.describe() | {"window_starts": windows.starts},
                "runs": [
                    {"name": name, "seed": config.seed, "hparams": {}, **outcome.entry}
                    for name, outcome in outcomes.items()
                ],
                "baselines": {
                    kind: outcome.entry["metrics"] for kind, outcome in baselines.items()
                },
                "ranking": _ranking(trial.board, everyone),
                "notes": notes,
                "warnings": warnings,
                "out": folder.path,
            }
        )
        result["verdict"] = compare_verdict(result)
        ranked = [everyone[row["name"]] for row in result["ranking"]]
        figures = compare_figures(
            sources.data.schema,
            {row["name"]: one.entry for row, one in zip(result["ranking"], ranked, strict=True)},
            *_example(
                windows, {name: one for name, one in everyone.items() if one.entry["metrics"]}
            ),
        )
        return write_result(result, figures, stopwatch, 0, resumed_items=ledger.resumed_items)


@dataclass(frozen=True)
class _Outcome:
    found: Arrays
    entry: dict[str, Any]


@dataclass(frozen=True)
class _Trial:
    """Puts one model after another through the same windows, with the same keys."""

    config: CompareConfig
    windows: Windows
    board: Scoreboard
    ledger: Ledger

    def run(self, name: str, model: WorldModel, stage: str | None) -> _Outcome:
        windows, count = self.windows, len(self.windows.starts)

        def whole(index: int) -> Arrays:
            forecast = self._forecast(model, index, windows.context, windows.horizon)
            return score_window(windows, index, forecast)

        found = self.ledger.run(stage, name, count, whole)
        entry = self.board.entry(found)
        halves = windows.context >> np.arange(1, self.config.context_lengths)
        lengths = halves[halves >= FEWEST_ROWS][::-1].tolist()

        def shortened(index: int) -> Arrays:
            means = [np.asarray(self._forecast(model, index, rows, 1).mean) for rows in lengths]
            return {"errors": windows.difference(np.stack(means), windows.targets(index)[0])}

        if entry["metrics"]:
            errors = [found["errors"]]
            if lengths:
                title = f"{name}, shorter contexts"
                curve = self.ledger.run(stage and f"{stage}-contexts", title, count, shortened)
                errors[:0] = curve["errors"].swapaxes(0, 1)
            entry["one_step_mse_by_context"] = {
                rows: self.board.one_step_error(part)
                for rows, part in zip([*lengths, windows.context], errors, strict=True)
            }
        return _Outcome(found, entry)

    def _forecast(self, model: WorldModel, index: int, context: int, horizon: int) -> Forecast:
        key = jax.random.fold_in(jax.random.key(self.config.seed), self.windows.starts[index])
        request = self.windows.request(index, context, horizon)
        # A model must not be able to change the rows that the next one sees.
        request = jax.tree.map(np.copy, request)
        found = model.forecast(key, *request, horizon=horizon, num_samples=self.config.samples)
        return jax.device_get(found)


def _trained_on(stored: Mapping[str, Stored], windows: Windows) -> list[str]:
    warnings, targets = [], windows.starts[:, None] + np.arange(windows.horizon)
    for name, model in stored.items():
        if count := int(model.has_seen(windows.data)[targets].any(axis=1).sum()):
            warnings.append(
                f"{name} was trained on these rows: it has seen the answers of {count:,} of the "
                f"{len(targets):,} windows, which flatters its scores."
            )
    return warnings


def _ranking(board: Scoreboard, outcomes: Mapping[str, _Outcome]) -> list[dict[str, Any]]:
    """Models and baselines by MSE, each with its distance from the best, window by window."""
    finished = {name: one for name, one in outcomes.items() if one.entry["metrics"]}
    errors = {name: board.resampled(one.found)["mse"] for name, one in finished.items()}
    order = sorted(errors, key=lambda name: errors[name][0])
    return [
        {
            "name": name,
            "metrics": finished[name].entry["metrics"],
            "intervals": finished[name].entry["intervals"],
            "mse_above_best": interval((errors[name] - errors[order[0]])[1:]),
        }
        for name in order
    ]


def _example(
    windows: Windows, outcomes: Mapping[str, _Outcome]
) -> tuple[np.ndarray, dict[str, Any]]:
    """The window of median difficulty: its rows, and each model's mean, lower and upper path."""
    difficulty = np.mean([one.found["mse"] for one in outcomes.values()], axis=0)
    index = int(np.argsort(difficulty)[np.isfinite(difficulty).sum() // 2])
    context, _ = windows.request(index, min(windows.context, max(2 * windows.horizon, 20)), 1)
    rows = np.concatenate([context, windows.targets(index)])
    rows = np.cumsum([rows[0], *windows.difference(rows[1:], rows[:-1])], axis=0)  # no jump at ±π
    return rows, {
        name: [
            rows[len(context) :] + one.found[part][index] for part in ("errors", "lower", "upper")
        ]
        for name, one in outcomes.items()
    }
