"""``python -m benchmarks NAME [FILE ...] [--json]``."""

import importlib
import json
import sys
from typing import Annotated, Literal

import tyro

from fmrl_jax import InputError
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.process import configure_process

Name = Literal[
    "ensemble", "multistep", "physics", "incontext", "scale", "case-studies", "table-b3",
    "dicl-errors", "dicl-returns", "dicl-components", "dicl-models",
]  # fmt: skip


def main(
    name: Name,
    files: tuple[str, ...] = (),
    /,
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False,
) -> None:
    """Run one benchmark.

    Args:
        name: ensemble, multistep, physics and incontext time us beside a peer; scale measures fit
            on a million transitions; the others reproduce the thesis.
        files: The recordings for a dicl study, with actions and rewards.
        as_json: Print only the result object.
    """
    study = name.startswith("dicl-")
    if study != bool(files):
        raise InputError(
            f"{name} takes {'one or more files of recordings' if study else 'no files'}."
        )
    configure_process()
    module = "dicl_studies" if study else name.replace("-", "_")
    benchmark = importlib.import_module(f"benchmarks.{module}")
    arguments = (getattr(benchmark, name.removeprefix("dicl-")), files) if study else ()
    result = plain({"benchmark": name, **benchmark.run(*arguments)})
    sys.stdout.write((json.dumps(result) if as_json else benchmark.show(result)) + "\n")


if __name__ == "__main__":
    try:
        tyro.cli(main, prog="python -m benchmarks", config=(tyro.conf.FlagCreatePairsOff,))
    except InputError as error:
        sys.stderr.write(f"benchmarks: {error}\n")
        sys.exit(2)
