"""``python -m benchmarks NAME [ARGUMENT ...] [--json]``."""

import importlib
import json
import sys
from typing import Annotated, Literal

import tyro

from fmrl_jax import InputError, configure_process
from fmrl_jax.runs.files import plain

FOLDERS = {
    "speed": (
        "ensemble", "multistep", "sweep", "planning", "sac", "sac-seeds", "physics", "incontext",
        "adapter", "bilevel", "scale", "harmonic-cost", "time-to-accuracy", "reading", "ppo",
    ),
    "papers": (
        "case-studies", "table-b3", "table-b3-replay", "offline-loss", "dicl-errors",
        "dicl-returns", "dicl-components", "dicl-models", "augmentation", "policy-effect",
        "closed-form", "adapts-auto", "adapts-adapters", "adapts-models", "adapts-components",
        "adapts-vae", "adapts-parts", "synthetic-rewards", "forgetting", "table-61", "table-62",
        "countdown", "encoders", "control", "imitation", "harmonic", "pong", "which-model",
    ),
    "field": ("machines", "dmc", "tracking", "pretraining", "sim-to-real", "drift"),
}  # fmt: skip
_FOLDER_OF = {name: folder for folder, names in FOLDERS.items() for name in names}


def main(
    name: Annotated[str, tyro.conf.arg(constructor=Literal[tuple(_FOLDER_OF)])],
    arguments: tuple[str, ...] = (),
    /,
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False,
) -> None:
    """Run one benchmark.

    Args:
        name: ensemble, multistep, physics, incontext, planning, sac, sac-seeds, ppo, sweep,
            adapter, bilevel and time-to-accuracy time us beside the peers; scale measures fit on a
            million transitions; control, dmc and imitation give returns; harmonic and pong test
            that paper's claim, and harmonic-cost times its transform; which-model ranks the world
            models; machines scores free runs on real logs; tracking sets the loops of control
            beside PI and do-mpc; pretraining and sim-to-real score pretrained models on unseen and
            on real systems; drift scores adapted intervals on machines; the others reproduce the
            thesis. reading times a CSV file of a million rows and of ten million, or of the rows
            given.
        arguments: The recordings for a dicl study, with actions and rewards; the folder of series
            for an adapts study, and some of its tasks in place of all; the folder of data for
            forgetting, table-61, imitation, which-model, sim-to-real, drift and machines, which
            also takes some of its names; an expert's recordings for table-62; some cases of
            control, dmc, tracking, pretraining, pong or countdown; the tasks of harmonic; or
            ensemble's members.
        as_json: Print only the result object.
    """
    family, _, part = name.partition("-")
    study = family in ("dicl", "adapts")
    reads = study or name in ("forgetting", "table-61", "table-62", "imitation", "which-model")
    reads |= name in ("machines", "sim-to-real", "drift")
    optional = name in ("control", "countdown", "harmonic", "pong", "ensemble", "reading", "dmc")
    optional |= name in ("tracking", "pretraining")
    if reads != bool(arguments) and not optional:
        raise InputError(f"{name} takes {'the path of its data' if reads else 'no files'}.")
    configure_process()
    module = f"{family}_studies" if study else name.replace("-", "_")
    benchmark = importlib.import_module(f"benchmarks.{_FOLDER_OF[name]}.{module}")
    given = (getattr(benchmark, part), arguments) if study else arguments
    result = plain({"benchmark": name, **benchmark.run(*given)})
    sys.stdout.write((json.dumps(result) if as_json else benchmark.show(result)) + "\n")


if __name__ == "__main__":
    try:
        tyro.cli(main, prog="python -m benchmarks", config=(tyro.conf.FlagCreatePairsOff,))
    except InputError as error:
        sys.stderr.write(f"benchmarks: {error}\n")
        sys.exit(2)
