"""A policy's return from the start of its episodes: the recipe of ``fmrl evaluate``."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from fmrl_jax.data import Schema, Trajectories
from fmrl_jax.data.files.layouts import at_time_limit
from fmrl_jax.data.limits import check_size
from fmrl_jax.data.segments import filled_rows
from fmrl_jax.errors import InputError
from fmrl_jax.incontext.baselines import ContextMean
from fmrl_jax.incontext.named import (
    FOLDER,
    from_settings,
    kind_of,
    refuse_idle_network,
)
from fmrl_jax.incontext.returns import forecast_rewards
from fmrl_jax.incontext.settings import RETURN_MODEL, ReturnSettings
from fmrl_jax.incontext.stages import Arrays, StageRunner, run_in_memory
from fmrl_jax.interfaces import DynamicsNetwork, WorldModel
from fmrl_jax.runs.files import plain
from fmrl_jax.settings import make_settings

CONTEXT = 500
RESAMPLES = 4000
BASELINE = "mean-reward"
_ESTIMATE = ("estimated_return", "estimated_return_lower", "estimated_return_upper")


def estimate_return(
    trajectories: Trajectories,
    model: str | WorldModel = RETURN_MODEL,
    **settings: int | str | DynamicsNetwork | None,
) -> dict[str, Any]:
    """Estimate a policy's return from the start of its episodes, as ``fmrl evaluate`` does.

    Args:
        trajectories: The policy's episodes, with their rewards.
        model: A name that ``make_world_model`` takes, or a model for ``forecast_rewards``.
        **settings: Those of the command: ``context``, ``horizon``, ``samples`` and ``seed``;
            ``network`` for ``ensemble``; and ``components``, ``transform``, ``digits`` and
            ``rollout`` for a language model.

    Returns:
        As in the command's one run: the ``status``; the ``metrics``, among them
        ``estimated_return`` and its 90% interval; and the estimate for each of the ``episodes``.
        Also ``baselines``, with the metrics of repeating the mean reward, the ``context``, the
        ``horizon``, ``notes`` and ``warnings``.
    """
    chosen = make_settings(ReturnSettings, settings)
    check_model(model, chosen)
    starts = EpisodeStarts.cut(trajectories, chosen)
    if isinstance(model, str):
        model = from_settings(model, chosen, starts.schema, starts.context, starts.horizon)
    ours, baseline = (starts.entry(starts.forecast(x, chosen)) for x in (model, ContextMean()))
    return plain(
        ours
        | {
            "baselines": {BASELINE: baseline["metrics"]},
            "context": starts.context,
            "horizon": starts.horizon,
            "notes": [*trajectories.notes, *starts.notes],
            "warnings": starts.warnings,
        }
    )


def check_model(model: str | WorldModel, settings: ReturnSettings) -> None:
    """Refuse a run folder, an unknown name, and a ``network`` that the model does not use."""
    if isinstance(model, str) and kind_of(model) == FOLDER:
        raise InputError(
            f"{model} is a folder. A fitted model needs future actions, which would give "
            "the answer away, and cannot take the reward as one more column. Choose one that works "
            "from its context, such as linear or dicl-s:ID. To score a trained policy, use "
            "collect --policy."
        )
    refuse_idle_network(settings.network, [model] if isinstance(model, str) else [])


@dataclass(frozen=True)
class EpisodeStarts:
    """The starts of episodes. All share one horizon, because a length would give away a fall."""

    data: Trajectories
    rows: np.ndarray
    """Each episode's first row."""
    ended: np.ndarray
    """Whether it terminated within the context."""
    rewards: np.ndarray
    """``[episodes, context + horizon]``: zero after a termination, and NaN where not recorded."""
    context: int
    horizon: int
    notes: list[str]
    warnings: list[str]

    @classmethod
    def cut(
        cls, data: Trajectories, settings: ReturnSettings, label: str = "the data"
    ) -> "EpisodeStarts":
        """The start of each episode that has a whole context. Refusals use the ``label``."""
        if data.rewards is None:
            raise InputError(f"{label} has no rewards. Name their column with `rewards`.")
        firsts = np.flatnonzero(np.diff(data.episodes, prepend=-1))
        lengths, fell = np.diff(data.bounds)[firsts] - 1, data.terminated[firsts]
        gaps = np.bincount(data.episodes) - 1
        # How much a gap hides is not known. Each counts as one missing row.
        whole = np.bincount(data.episodes, np.diff(data.bounds)).astype(int) - 1 + gaps
        longest = int(lengths.max())
        context = settings.context or max(min(int(whole.max()) // 2, longest, CONTEXT), 2)
        horizon = settings.horizon or int(whole.max()) - context
        if not 2 <= context <= longest or horizon < 1:
            raise InputError(
                f"The context is {context:,} steps, and the longest episode of {label} has "
                f"{longest:,}{' before a gap' if gaps.any() else ''}. Give a `context` from 2 that "
                "leaves steps to predict, or say with `horizon` how many follow the recordings."
            )
        check_size(
            "The forecasts", len(firsts) * (context + horizon), 8, "Lower `episodes` or `horizon`."
        )
        check_size(
            "A forecast",
            settings.samples * horizon,
            data.observations.shape[1] + 1,
            "Lower `samples` or `horizon`.",
        )
        # Some files mark the time limit as terminal. It may count steps or rows.
        fell = fell & ~(at_time_limit(whole) | at_time_limit(whole + 1))
        kept = (lengths >= context) | fell
        rows, lengths, fell = data.bounds[firsts][kept], lengths[kept], fell[kept]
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
                "give the `horizon`."
            )
        if (late := (fell & (lengths > context) & (lengths < len(steps))).sum()) > 0:
            warnings.append(
                f"{late:,} of the {len(rows):,} episodes terminate within the horizon. No model "
                "here foresees that, so each goes on earning rewards."
            )
        return cls(
            data, rows, fell & (lengths <= context), rewards, context, horizon, notes, warnings
        )

    @property
    def schema(self) -> Schema:
        """The columns as the model sees them: the reward is the last observation."""
        schema = self.data.schema
        return replace(schema, observations=(*schema.observations, str(schema.rewards)))

    def forecast(
        self,
        model: WorldModel,
        settings: ReturnSettings,
        run_stage: StageRunner = run_in_memory,
        stage: str | None = None,
        title: str = "",
    ) -> Arrays:
        """Each episode's rewards to come: their mean and interval, and samples of their sum."""
        data = self.data

        def one(index: int) -> Arrays:
            mean, samples = np.zeros(self.horizon), np.zeros((settings.samples, self.horizon))
            if not self.ended[index]:
                first, last = self.rows[index], self.rows[index] + self.context
                found = forecast_rewards(
                    model,
                    jax.random.fold_in(jax.random.key(settings.seed), index),
                    filled_rows(data, slice(first, last + 1)),
                    None if data.actions is None else data.actions[first:last].copy(),
                    self.rewards[index, : self.context],
                    horizon=self.horizon,
                    num_samples=settings.samples,
                )
                mean, samples = np.asarray(found.mean)[:, 0], np.asarray(found.samples)[..., 0]
            lower, upper = np.quantile(samples, [0.05, 0.95], axis=0)
            return {"mean": mean, "lower": lower, "upper": upper, "sums": samples.sum(axis=1)}

        return run_stage(stage, title, len(self.rows), one)

    def entry(self, found: Arrays) -> dict[str, Any]:
        """The status, the metrics and each episode's estimate, from what ``forecast`` gave."""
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
        # An episode that had ended has nothing to get wrong.
        if (judged := known & ~self.ended).any() and (size := np.abs(recorded[judged]).sum()):
            missed = np.cumsum(found["mean"] - self.rewards[:, self.context :], axis=1)[judged]
            entry["relative_error_by_step"] = np.abs(missed).sum(axis=0) / size
            metrics["relative_error"] = entry["relative_error_by_step"][-1]
            metrics["coverage_90"] = ((lower <= recorded) & (recorded <= upper))[judged].mean()
        metrics["seconds"] = found["seconds"].sum()
        names = (*_ESTIMATE, "recorded_return")
        rows = zip(estimates, lower, upper, recorded, strict=True)
        return entry | {"episodes": [dict(zip(names, row, strict=True)) for row in rows]}
