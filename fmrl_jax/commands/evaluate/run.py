"""``fmrl evaluate``."""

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
    Sources,
    as_paths,
    read_sources,
    source_settings,
)
from fmrl_jax.commands.common.world_models import kind_of, world_model
from fmrl_jax.commands.evaluate.config import EvaluateConfig
from fmrl_jax.commands.evaluate.report import evaluate_figures, evaluate_verdict
from fmrl_jax.data import Trajectories
from fmrl_jax.data.files.layouts import at_time_limit
from fmrl_jax.data.limits import check_size
from fmrl_jax.errors import InputError
from fmrl_jax.incontext import ContextMean, forecast_rewards
from fmrl_jax.interfaces import WorldModel
from fmrl_jax.runs.checkpoints import Arrays
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import open_folder
from fmrl_jax.runs.ledger import Ledger
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import check_settings

CONTEXT = 500
RESAMPLES = 4000
BASELINE = "mean-reward"
_ESTIMATE = ("estimated_return", "estimated_return_lower", "estimated_return_upper")


@command
def evaluate(
    config: EvaluateConfig, data: InMemory | None = None, *, model: WorldModel | None = None
) -> dict[str, Any]:
    """Estimate a policy's return from the start of its episodes, and write a run folder.

    ``data`` is recordings in memory, in place of ``config.sources``. ``model`` is your own, for
    ``incontext.forecast_rewards``; ``config.model`` then only names it, and it is never resumed.
    """
    config = replace(config, sources=as_paths(config.sources), model=as_paths(config.model)[0])
    check_settings(config)
    if model is None and kind_of(config.model) == "folder":
        raise InputError(
            f"{config.model} is a folder. A fitted model needs future actions, which would give "
            "the answer away, and cannot take the reward as one more column. Choose one that works "
            "from its context, such as linear or dicl-s:ID. To score a trained policy, use "
            "collect --policy."
        )
    out = None if config.out is None else Path(config.out)
    with Stopwatch() as stopwatch, open_folder(out, "evaluate", source_settings(config)) as folder:
        steps = {"--context": config.context or 1}
        sources = read_sources(config, folder, data, episodes=CONTEXT_EPISODES, steps=steps)
        starts = _Starts.cut(config, sources)
        schema, stage = sources.data.schema, "model" if model is None else None
        schema = replace(schema, observations=(*schema.observations, str(schema.rewards)))
        if model is None:
            model = world_model(config.model, config, schema, starts.context, starts.horizon)
        folder.begin(sources.digest)
        sources.keep(folder)
        notes = [*sources.data.notes, *starts.notes]
        announce(config, notes, starts.warnings, folder.path)

        ledger = Ledger(folder.path, config.checkpoint_every)
        ours = starts.forecast(config, ledger, stage, config.model, model)
        plain_mean = starts.forecast(config, ledger, BASELINE, BASELINE, ContextMean())
        entry, baseline = starts.entry(ours), starts.entry(plain_mean)
        result = plain(
            {
                "command": "evaluate",
                "config": asdict(config) | {"context": starts.context, "horizon": starts.horizon},
                "data": sources.describe() | {"episodes_used": len(starts.rows)},
                "runs": [{"name": config.model, "seed": config.seed, "hparams": {}, **entry}],
                "baselines": {BASELINE: baseline["metrics"]},
                "notes": notes,
                "warnings": starts.warnings,
                "out": folder.path,
            }
        )
        result["verdict"] = evaluate_verdict(result)
        figures = []
        if entry["metrics"]:
            curves = {config.model: entry | ours, BASELINE: baseline | plain_mean}
            figures = evaluate_figures(starts.rewards, starts.context, curves)
        return write_result(result, figures, stopwatch, 0, resumed_items=ledger.resumed_items)


@dataclass(frozen=True)
class _Starts:
    """The starts of episodes. All share one horizon, because a length would give away a fall."""

    data: Trajectories
    rows: np.ndarray
    """Each episode's first row."""
    over: np.ndarray
    """Whether it terminated within the context."""
    rewards: np.ndarray
    """``[episodes, context + horizon]``: zero after a termination, and NaN where not recorded."""
    context: int
    horizon: int
    notes: list[str]
    warnings: list[str]

    @classmethod
    def cut(cls, config: EvaluateConfig, sources: Sources) -> "_Starts":
        data, label = sources.data, sources.label
        if data.rewards is None:
            raise InputError(f"{label} has no rewards. Name their column with --rewards.")
        opening = np.flatnonzero(np.diff(data.episodes, prepend=-1))
        lengths, fell = np.diff(data.bounds)[opening] - 1, data.terminated[opening]
        gaps = np.bincount(data.episodes) - 1
        # How much a gap hides is not known. Each counts as one missing row.
        whole = np.bincount(data.episodes, np.diff(data.bounds)).astype(int) - 1 + gaps
        longest = int(lengths.max())
        context = config.context or max(min(int(whole.max()) // 2, longest, CONTEXT), 2)
        horizon = config.horizon or int(whole.max()) - context
        if not 2 <= context <= longest or horizon < 1:
            raise InputError(
                f"The context is {context:,} steps, and the longest episode of {label} has "
                f"{longest:,}{' before a gap' if gaps.any() else ''}. Give a --context from 2 that "
                "leaves steps to predict, or say with --horizon how many follow the recordings."
            )
        check_size(
            "The forecasts", len(opening) * (context + horizon), 8, "Lower --episodes or --horizon."
        )
        check_size(
            "A forecast",
            config.samples * horizon,
            data.observations.shape[1] + 1,
            "Lower --samples or --horizon.",
        )
        # Some files mark the time limit as terminal. It may count steps or rows.
        fell = fell & ~(at_time_limit(whole) | at_time_limit(whole + 1))
        kept = (lengths >= context) | fell
        rows, lengths, fell = data.bounds[opening][kept], lengths[kept], fell[kept]
        steps = np.arange(context + horizon)
        recorded = data.rewards[np.minimum(rows[:, None] + steps, len(data.rewards) - 1)]
        rewards = np.where(steps < lengths[:, None], recorded, np.where(fell, 0, np.nan)[:, None])
        notes, warnings = [], []
        if not kept.all():
            notes.append(f"Left out {(~kept).sum():,} episodes that break off within the context.")
        if gaps.any() or data.dropped_rows:
            warnings.append(
                "Rows are missing. Each episode is read from its first whole row to its first gap, "
                f"and the return is for {len(steps):,} steps from there. If episodes are longer, "
                "give the --horizon."
            )
        if (late := (fell & (lengths > context) & (lengths < len(steps))).sum()) > 0:
            warnings.append(
                f"{late:,} of the {len(rows):,} episodes terminate within the horizon. No model "
                "here foresees that, so each goes on earning rewards."
            )
        return cls(
            data, rows, fell & (lengths <= context), rewards, context, horizon, notes, warnings
        )

    def forecast(
        self,
        config: EvaluateConfig,
        ledger: Ledger,
        stage: str | None,
        name: str,
        model: WorldModel,
    ) -> Arrays:
        """Each episode's rewards to come: their mean and interval, and samples of their sum."""
        data = self.data

        def one(index: int) -> Arrays:
            mean, samples = np.zeros(self.horizon), np.zeros((config.samples, self.horizon))
            if not self.over[index]:
                first, last = self.rows[index], self.rows[index] + self.context
                found = forecast_rewards(
                    model,
                    jax.random.fold_in(jax.random.key(config.seed), index),
                    data.observations[first : last + 1],
                    None if data.actions is None else data.actions[first:last],
                    self.rewards[index, : self.context],
                    horizon=self.horizon,
                    num_samples=config.samples,
                )
                mean, samples = np.asarray(found.mean)[:, 0], np.asarray(found.samples)[..., 0]
            lower, upper = np.quantile(samples, [0.05, 0.95], axis=0)
            return {"mean": mean, "lower": lower, "upper": upper, "sums": samples.sum(axis=1)}

        return ledger.run(stage, name, len(self.rows), one)

    def entry(self, found: Arrays) -> dict[str, Any]:
        if not np.isfinite(found["sums"]).all():
            return {"status": "diverged", "metrics": {}}
        seen, recorded = self.rewards[:, : self.context].sum(axis=1), self.rewards.sum(axis=1)
        estimates, samples = seen + found["mean"].sum(axis=1), seen[:, None] + found["sums"]
        lower, upper = np.quantile(samples, [0.05, 0.95], axis=1)
        # Resampling the episodes, and a path of each, gives an interval for the policy's return.
        picks = np.random.default_rng(0).choice
        means = [picks(samples.ravel(), len(samples)).mean() for _ in range(RESAMPLES)]
        low, high = np.quantile(means, [0.05, 0.95]) - samples.mean() + estimates.mean()
        metrics = dict(zip(_ESTIMATE, (estimates.mean(), low, high), strict=True))
        entry: dict[str, Any] = {"status": "finished", "metrics": metrics}

        if (known := ~np.isnan(recorded)).all():
            metrics["recorded_return"] = recorded.mean()
        # An episode that was over has nothing to get wrong.
        if (judged := known & ~self.over).any() and (size := np.abs(recorded[judged]).sum()):
            missed = np.cumsum(found["mean"] - self.rewards[:, self.context :], axis=1)[judged]
            entry["relative_error_by_step"] = np.abs(missed).sum(axis=0) / size
            metrics["relative_error"] = entry["relative_error_by_step"][-1]
            metrics["coverage_90"] = ((lower <= recorded) & (recorded <= upper))[judged].mean()
        metrics["seconds"] = found["seconds"].sum()
        names = (*_ESTIMATE, "recorded_return")
        rows = zip(estimates, lower, upper, recorded, strict=True)
        return entry | {"episodes": [dict(zip(names, row, strict=True)) for row in rows]}
