"""World models, scored on the same windows and ranked: the recipe of ``fmrl compare``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from fmrl_jax.data import Trajectories
from fmrl_jax.errors import InputError
from fmrl_jax.incontext.backtests import FEWEST_ROWS
from fmrl_jax.incontext.base import check_forecast
from fmrl_jax.incontext.named import (
    from_settings,
    is_built_in,
    kind_of,
    refuse_idle_network,
)
from fmrl_jax.incontext.scores import Scoreboard, interval, score_window
from fmrl_jax.incontext.settings import BASELINES, CompareSettings
from fmrl_jax.incontext.stages import Arrays, StageRunner, run_in_memory
from fmrl_jax.incontext.windows import Windows, cut_windows
from fmrl_jax.interfaces import DynamicsNetwork, Forecast, WorldModel
from fmrl_jax.runs.files import plain
from fmrl_jax.settings import make_settings


def compare_models(
    trajectories: Trajectories,
    models: Sequence[str] | Mapping[str, str | WorldModel] = BASELINES,
    **settings: int | str | DynamicsNetwork | None,
) -> dict[str, Any]:
    """Score world models on the same windows and with the same keys, as ``fmrl compare`` does.

    Args:
        trajectories: The recordings, from ``data.load_trajectories``.
        models: Names that ``make_world_model`` takes. Or, under labels of your own, such names
            and any ``WorldModel``, which gets the columns in the order of ``trajectories``.
        **settings: Those of the command: ``context``, ``horizon``, ``windows``,
            ``context_lengths``, ``samples`` and ``seed``; ``network`` for ``ensemble``; and
            ``components``, ``transform``, ``digits`` and ``rollout`` for a language model.

    Returns:
        As in the command's result: ``runs``, with each model's ``name``, ``status``, ``metrics``
        and their 95% ``intervals``; the metrics of the ``baselines``; the ``ranking`` of them all
        by MSE; ``notes`` and ``warnings``. Also the ``context``, the ``horizon``, and
        ``window_starts``, the row of each window's first target.
    """
    chosen = make_settings(CompareSettings, settings)
    check_labels(labels := [models] if isinstance(models, str) else list(models))
    given = models if isinstance(models, Mapping) else {name: name for name in labels}
    names = {label: name for label, name in given.items() if isinstance(name, str)}
    refuse_idle_network(chosen.network, names.values())
    windows = cut_windows(trajectories, chosen)
    sizes = trajectories.schema, windows.context, windows.horizon
    made = {
        label: from_settings(x, chosen, *sizes, allow_broken=True) if isinstance(x, str) else x
        for label, x in given.items()
    }
    found = Comparison(windows, chosen, made, names).summary()
    return found | {
        "context": windows.context,
        "horizon": windows.horizon,
        "window_starts": windows.starts.tolist(),
        "notes": [*trajectories.notes, *windows.notes],
        "warnings": windows.warnings,
    }


def check_labels(labels: Sequence[object]) -> None:
    """Refuse models that a result could not tell apart."""
    if not all(isinstance(label, str) for label in labels):
        raise InputError("`models` holds an object without a name. Give a dict: {'mine': model}.")
    if not labels or len(set(labels)) < len(labels):
        raise InputError("`models` needs one name or more, and each of them once.")


@dataclass(frozen=True)
class Scored:
    """One model's forecasts, as ``score_window`` keeps them, and its entry in the result."""

    forecasts: Arrays
    entry: dict[str, Any]


class Comparison:
    """Puts one model after another through the same windows, and then the baselines.

    ``names`` has the name that a model was made from, under its label in ``models``. Only those
    made from built-in names and folders have a stage, and so can be resumed: the user's own code
    may have changed since.
    """

    def __init__(
        self,
        windows: Windows,
        settings: CompareSettings,
        models: Mapping[str, WorldModel],
        names: Mapping[str, str],
        run_stage: StageRunner = run_in_memory,
    ) -> None:
        self.windows, self._settings, self._run_stage = windows, settings, run_stage
        self._board = Scoreboard(windows)
        resumable = {label for label, name in names.items() if is_built_in(name)}
        self._runs = {
            label: self._score(label, model, f"model{place}" if label in resumable else None)
            for place, (label, model) in enumerate(models.items())
        }
        labels = {kind_of(name): label for label, name in names.items()}
        sizes = windows.data.schema, windows.context, windows.horizon
        added = {
            kind: self._score(kind, from_settings(kind, settings, *sizes), kind)
            for kind in BASELINES
            if kind not in labels
        }
        self._baselines = {kind: added.get(kind) or self._runs[labels[kind]] for kind in BASELINES}
        everyone = self._runs | {kind: one for kind, one in added.items() if kind not in models}
        finished = {label: one for label, one in everyone.items() if one.entry["metrics"]}
        self.ranked = dict(sorted(finished.items(), key=lambda x: x[1].entry["metrics"]["mse"]))
        """The models and baselines that did not diverge, by rising MSE."""

    def summary(self) -> dict[str, Any]:
        """``runs``, ``baselines`` and ``ranking``, as JSON holds them."""
        common = {"seed": self._settings.seed, "hparams": {}}
        errors = [self._board.resampled(one.forecasts)["mse"] for one in self.ranked.values()]
        ranking = [
            {
                "name": label,
                "metrics": one.entry["metrics"],
                "intervals": one.entry["intervals"],
                "rmse_by_dimension": one.entry["rmse_by_dimension"],
                "mse_above_best": interval((own - errors[0])[1:]),
            }
            for (label, one), own in zip(self.ranked.items(), errors, strict=True)
        ]
        return plain(
            {
                "runs": [{"name": k, **common, **one.entry} for k, one in self._runs.items()],
                "baselines": {kind: one.entry["metrics"] for kind, one in self._baselines.items()},
                "ranking": ranking,
            }
        )

    def _score(self, label: str, model: WorldModel, stage: str | None) -> Scored:
        windows, count = self.windows, len(self.windows.starts)

        def whole(index: int) -> Arrays:
            forecast = self._forecast(model, index, windows.context, windows.horizon)
            return score_window(windows, index, forecast)

        found = self._run_stage(stage, label, count, whole)
        entry = self._board.entry(found)
        halves = windows.context >> np.arange(1, self._settings.context_lengths)
        lengths = halves[halves >= FEWEST_ROWS][::-1].tolist()

        def shortened(index: int) -> Arrays:
            means = [np.asarray(self._forecast(model, index, rows, 1).mean) for rows in lengths]
            return {"errors": windows.difference(np.stack(means), windows.targets(index)[0])}

        if entry["metrics"]:
            errors = [found["errors"]]
            if lengths:
                title = f"{label}, shorter contexts"
                curve = self._run_stage(stage and f"{stage}-contexts", title, count, shortened)
                errors[:0] = curve["errors"].swapaxes(0, 1)
            entry["one_step_mse_by_context"] = {
                rows: self._board.one_step_error(part)
                for rows, part in zip([*lengths, windows.context], errors, strict=True)
            }
        return Scored(found, entry)

    def _forecast(self, model: WorldModel, index: int, context: int, horizon: int) -> Forecast:
        key = jax.random.fold_in(jax.random.key(self._settings.seed), self.windows.starts[index])
        # A model must not be able to change the rows that the next one sees.
        request = jax.tree.map(np.copy, self.windows.request(index, context, horizon))
        found = model.forecast(key, *request, horizon=horizon, num_samples=self._settings.samples)
        check_forecast(found, horizon, request[0].shape[1])
        return jax.device_get(found)
