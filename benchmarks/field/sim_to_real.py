"""A real double pendulum from its first rows, with and without pretraining in simulation.

The argument is the folder with the two recordings. All models learn from the first rows of one, and
forecast the same windows of the other.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import fmrl_jax
from benchmarks.tables import save_figure
from benchmarks.tables import show as show
from benchmarks.trained import FIRST_SEED, trained
from fmrl_jax.data import Past, Trajectories, load_trajectories
from fmrl_jax.data.segments import take_rows
from fmrl_jax.dynamics import FitSettings
from fmrl_jax.dynamics.baselines import fit_linear
from fmrl_jax.dynamics.plan import plan_fit, run_hparams
from fmrl_jax.dynamics.recipe import Fitting
from fmrl_jax.dynamics.transfer import Transfer
from fmrl_jax.incontext import make_world_model
from fmrl_jax.incontext.context_fit import ContextFit
from fmrl_jax.jobs import FitConfig, fit
from fmrl_jax.reports import drawing
from fmrl_jax.runs import Run, Trainer

MODEL = Path(__file__).parents[2] / "examples" / "double_pendulum.xml"
RANDOMISE = (
    *("mass:each=0.4,2.5", "gravity=0.5,2", "gear:each=0.5,2", "damping:each=0.1,10"),
    *("friction:each=0.2,5", "armature:each=0.1,10", "noise=0.0003,0.02", "delay=0,2"),
)
NAMES = {"shoulder_position": "pos1", "elbow_position": "pos2"}
NAMES |= {"shoulder_velocity": "vel1", "elbow_velocity": "vel2"}
ROWS, CONTEXT, HORIZON, WINDOWS = (250, 500, 1000, 4000), 64, 100, 48
KEY = jax.random.key(0)
Forecaster = Callable[[Any, Any], Any]


def _error(forecast: Forecaster, test: Trajectories) -> float:
    """The MSE over evenly spread windows, in deviations of the test recording."""
    rows, actions = test.observations, np.asarray(test.actions)
    room = [np.arange(a + CONTEXT, b - HORIZON) for a, b in zip(test.bounds, test.bounds[1:])]  # noqa: B905
    starts = np.concatenate(room)
    errors = [
        np.asarray(forecast(rows[at - CONTEXT : at], actions[at - CONTEXT : at - 1 + HORIZON]))
        - rows[at : at + HORIZON]
        for at in starts[np.linspace(0, len(starts) - 1, WINDOWS).astype(int)]
    ]
    return float(np.mean(np.square(errors / rows.std(axis=0))))


def _fitted(model: Any) -> Forecaster:
    return lambda *request: model.forecast(KEY, *request, horizon=HORIZON).mean


def _in_context(name: str, data: Trajectories) -> Forecaster:
    """A model that is fitted to these rows, and then shown each window's context."""
    model = make_world_model(name, data.schema, context=len(data.observations), horizon=HORIZON)
    joined = ~np.isin(np.arange(len(data.observations)) + 1, data.bounds)
    experience = jax.device_put(Past(data.observations, data.actions, joined))  # type: ignore[arg-type]
    found = jax.jit(ContextFit.fit, static_argnums=2)(model, experience, HORIZON)

    @jax.jit
    def forecast(rows: Any, actions: Any) -> Any:
        past, plan = (
            Past(rows[:-1], actions[: CONTEXT - 1], rows[1:, 0] < np.inf),
            actions[CONTEXT - 1 :],
        )
        return found.predictor(model, KEY, past, rows[-1], plan)(plan)

    return forecast


def _row(pretrained: Any, data: Trajectories, test: Trajectories, rows: int) -> dict[str, Any]:
    """What ``fit --init`` does with these rows, whose best candidate from scratch is scored too."""
    first, settings = take_rows(data, np.arange(len(data.observations)) < rows), FitSettings()
    plan = plan_fit(settings, first, test, transfer=Transfer.of(pretrained, data.schema, NAMES))
    fitting = Fitting.prepare(plan, [Run(FIRST_SEED, run_hparams(settings))], Trainer())
    ((choice,), own) = fitting.choose(), fitting.main.data
    assert choice.scratch is not None
    assert plan.transfer is not None
    linear = _fitted(fit_linear(own.coordinates, own.train, own.validation))
    return {
        "rows": rows,
        "chosen": choice.fitted.about.get("adaptation", "scratch"),
        "pretrained": _error(_fitted(choice.fitted.model), test),
        "as_it_is": _error(_fitted(plan.transfer.as_it_is(own.coordinates)), test),
        "scratch": _error(_fitted(choice.scratch.model), test),
        # The better of the baseline of fit and of that of compare.
        "linear": min(_error(x, test) for x in (linear, _in_context("linear", first))),
        "hybrid": _error(_in_context("hybrid:amazon/chronos-2", first), test),
    }


def run(folder: str, *rows: str) -> dict[str, Any]:
    """With the numbers of rows that are given, or else the usual ones."""
    if len(files := sorted(Path(folder).glob("dfki_double_pendulum_*.csv"))) != 2:
        raise fmrl_jax.InputError(f"{folder} must hold the two files dfki_double_pendulum_*.csv.")
    data, test = (
        load_trajectories(x, actions=["tau1", "tau2"], angles=["pos1", "pos2"]) for x in files
    )
    config = FitConfig((str(MODEL),), randomise=RANDOMISE, stream=True, seed=FIRST_SEED)
    model = fmrl_jax.load(trained("sim-to-real", config, job=fit)["out"])
    found = [_row(model, data, test, int(count)) for count in rows or ROWS]
    with drawing.house_style():
        axes = (figure := Figure((6.5, 3.8), layout="constrained")).subplots()
        for name, colour in zip(list(found[0])[2:], drawing.PALETTE, strict=False):
            points = [[row[key] for row in found] for key in ("rows", name)]
            axes.loglog(*points, "o-", color=colour, label=name.replace("_", " "))
        for which in "xy":
            drawing.log_axis(axes, which)
        axes.set_xticks([row["rows"] for row in found], minor=False)
        axes.tick_params(which="minor", labelbottom=False, labelleft=False)
        axes.set(xlabel="Rows of real data", ylabel=f"MSE over {HORIZON} steps")
        figure.legend(loc="outside right upper")
        return {"rows": found, "figure": save_figure(figure, "sim-to-real")}
