"""The ``fmrl`` command: each job as a subcommand."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any

import tyro

from fmrl_jax import __version__, jobs
from fmrl_jax.commands.train.config import ALGORITHMS, TrainConfig
from fmrl_jax.errors import HostLostError, InputError
from fmrl_jax.flags import with_flags, without_flags

COMMANDS: dict[str, Any] = {
    "fit": jobs.FitConfig,
    "collect": jobs.CollectConfig,
    "predict": jobs.PredictConfig,
    "compare": jobs.CompareConfig,
    "evaluate": jobs.EvaluateConfig,
    "train": TrainConfig,
    "forecast": jobs.ForecastConfig,
    "reward": jobs.RewardConfig,
    "finetune": jobs.FinetuneConfig,
    "imitate": jobs.ImitateConfig,
    "robustness": jobs.RobustnessConfig,
    "report": jobs.ReportConfig,
    "control": jobs.ControlConfig,
    "export": jobs.ExportConfig,
    "render": jobs.RenderConfig,
    "bench": jobs.BenchConfig,
}


def parse(arguments: Sequence[str]) -> tuple[str, Any, bool]:
    """The command, its config, and whether to print JSON."""
    if arguments and arguments[0] == "train":
        configs = ALGORITHMS.for_parsing(arguments[1:2])
        _, config, as_json = _choose("fmrl train", TrainConfig.__doc__, configs, arguments[1:])
        return "train", config, as_json
    about = f"fmrl-jax {__version__}: model-based reinforcement learning in JAX."
    return _choose("fmrl", about, COMMANDS, arguments)


def _choose(
    program: str, about: str | None, configs: dict[str, Any], arguments: Sequence[str]
) -> tuple[str, Any, bool]:
    commands: dict[str, Any] = {
        name: (with_flags if name in arguments[:1] else without_flags)(name, config)
        for name, config in configs.items()
    }
    parsed = tyro.extras.subcommand_cli_from_dict(
        commands,
        prog=program,
        description=about,
        args=arguments or ["--help"],
        config=(tyro.conf.FlagCreatePairsOff,),
    )
    name, settings = type(parsed).__name__, dict(vars(parsed))
    as_json = settings.pop("json")
    return name, configs[name](**settings), as_json


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 2 for bad input; 1 if all runs diverged, or a process or a check failed."""
    try:
        try:
            return _run(sys.argv[1:] if arguments is None else arguments)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # A reader such as head has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _run(arguments: Sequence[str]) -> int:
    command, config, as_json = parse(arguments)

    from fmrl_jax.backend.process import configure_process
    from fmrl_jax.terminal import print_result

    configure_process()
    try:
        result = getattr(jobs, command)(config)
    except (InputError, HostLostError) as error:
        print(f"fmrl {command}: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except (KeyboardInterrupt, RuntimeError, ValueError) as error:
        # Inside a host callback, JAX turns the interrupt into an error of its own.
        if not isinstance(error, KeyboardInterrupt) and "KeyboardInterrupt" not in str(error):
            raise
        print(f"fmrl {command}: interrupted.", file=sys.stderr)
        return 130
    if as_json:
        print(json.dumps(result, allow_nan=False))
    else:
        print_result(result)
    statuses = {run["status"] for run in result.get("runs", ())}
    diverged = statuses == {"diverged"} and command != "report"
    return int(diverged or result.get("passed") is False)
