"""``python -m benchmarks NAME [--json]``."""

import importlib
import json
import sys
from typing import Annotated, Literal

import tyro

from fmrl_jax.runs.files import plain
from fmrl_jax.runs.process import configure_process

Name = Literal["ensemble", "multistep", "physics", "scale", "case-studies", "table-b3"]


def main(name: Name, /, as_json: Annotated[bool, tyro.conf.arg(name="json")] = False) -> None:
    """Run one benchmark.

    Args:
        name: ensemble, multistep and physics time us beside a peer; scale measures fit on a million
            transitions; case-studies and table-b3 reproduce the thesis.
        as_json: Print only the result object.
    """
    configure_process()
    benchmark = importlib.import_module(f"benchmarks.{name.replace('-', '_')}")
    result = plain({"benchmark": name, **benchmark.run()})
    sys.stdout.write((json.dumps(result) if as_json else benchmark.show(result)) + "\n")


if __name__ == "__main__":
    tyro.cli(main, prog="python -m benchmarks", config=(tyro.conf.FlagCreatePairsOff,))
