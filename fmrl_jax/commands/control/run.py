"""``fmrl control``."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.results import write_result
from fmrl_jax.commands.control.config import ControlConfig
from fmrl_jax.commands.control.report import control_figures, control_verdict
from fmrl_jax.dynamics.flat import count_members, some_members
from fmrl_jax.planning import try_controller
from fmrl_jax.planning.tracking import design
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import open_folder, require_command
from fmrl_jax.runs.identity import weights_digest
from fmrl_jax.runs.models import load, save_models
from fmrl_jax.runs.progress import say
from fmrl_jax.runs.stopwatch import Stopwatch

_NOT_CONFIGURATION = ("folder", "out")


@command
def control(config: ControlConfig) -> dict[str, Any]:
    """Make a tracking controller, try it in a simulated loop, and write its run folder.

    Args:
        config: The command's flags. Its ``network`` may be a ``DynamicsNetwork``.

    Returns:
        The result object. ``fmrl_jax.load(result["out"])`` gives the controller.
    """
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    out, source = None if config.out is None else Path(config.out), Path(config.folder)
    with Stopwatch() as stopwatch, open_folder(out, "control", settings) as folder:
        require_command(source, ["fit", "save"])
        model = load(source, config.run, network=config.network)
        controller, warnings = design(model, config)
        planned, count = count_members(controller.model), count_members(model)
        plant = some_members(model, slice(planned if planned < count else 0, None))
        folder.begin(weights_digest({0: model}))
        warnings += [
            "The controller plans in all the model's members, so the simulation tests it against "
            "its own model, and flatters it."
        ] * (planned == count)
        announce(config, [], warnings, folder.path)

        say("Simulating the loop")
        trial = try_controller(controller, jax.random.key(config.seed), plant)
        save_models(folder.path, [controller])
        resolved = {
            "track": controller.tracked,
            "action_bounds": np.ravel([controller.low, controller.high], "F"),
            "horizon": controller.horizon,
            "members": planned,
        }
        run = {"name": "controller", "seed": config.seed, "hparams": {"calm": config.calm}}
        result = {
            "command": "control",
            "config": asdict(config) | resolved,
            "data": {"source": source.resolve().name, **asdict(model.schema)},
            "runs": [run | {"status": "finished", "metrics": trial.metrics["controller"]}],
            "baselines": {"pi": trial.metrics["pi"]},
            "tested_members": count_members(plant),
            "notes": [],
            "warnings": warnings,
            "out": folder.path,
        }
        result = plain(result)
        result["verdict"] = control_verdict(result, held_out=planned < count)
        return write_result(result, control_figures(controller, trial), stopwatch, 0)
