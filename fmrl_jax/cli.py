"""The ``fmrl`` command: each job as a subcommand."""

import json
import sys
from collections.abc import Sequence
from dataclasses import field, make_dataclass
from typing import Annotated, Any

import tyro

from fmrl_jax import __version__, jobs
from fmrl_jax.errors import InputError

COMMANDS: dict[str, Any] = {
    "fit": jobs.FitConfig,
    "collect": jobs.CollectConfig,
    "predict": jobs.PredictConfig,
    "compare": jobs.CompareConfig,
    "evaluate": jobs.EvaluateConfig,
}
_JSON = Annotated[bool, tyro.conf.arg(help="Print only the result object on stdout.")]


def parse(arguments: Sequence[str]) -> tuple[str, Any, bool]:
    """The command, its config, and whether to print JSON."""
    with_json: dict[str, Any] = {
        name: make_dataclass(
            name,
            [("json", _JSON, field(default=False))],
            bases=(config,),
            namespace={"__doc__": config.__doc__},
            frozen=True,
        )
        for name, config in COMMANDS.items()
    }
    parsed = tyro.extras.subcommand_cli_from_dict(
        with_json,
        prog="fmrl",
        description=f"fmrl-jax {__version__}: model-based reinforcement learning in JAX.",
        args=arguments or ["--help"],
        config=(tyro.conf.FlagCreatePairsOff,),
    )
    command, settings = type(parsed).__name__, dict(vars(parsed))
    as_json = settings.pop("json")
    return command, COMMANDS[command](**settings), as_json


def main(arguments: Sequence[str] | None = None) -> int:
    command, config, as_json = parse(sys.argv[1:] if arguments is None else arguments)

    from fmrl_jax.reports.terminal import print_result
    from fmrl_jax.runs.process import configure_process

    configure_process()
    try:
        result = getattr(jobs, command)(config)
    except InputError as error:
        print(f"fmrl {command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"fmrl {command}: interrupted.", file=sys.stderr)
        return 130
    if as_json:
        print(json.dumps(result, allow_nan=False))
    else:
        print_result(result)
    return 0
