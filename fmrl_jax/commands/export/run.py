"""``fmrl export``."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from fmrl_jax.commands.common.messages import command
from fmrl_jax.commands.export.config import ExportConfig
from fmrl_jax.errors import InputError
from fmrl_jax.exporting.files import FORMATS, check_path, prepare, write
from fmrl_jax.registry import import_named
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import locate, new_folder, read_result, require_command
from fmrl_jax.runs.models import load
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import check_settings


@command
def export(config: ExportConfig) -> dict[str, Any]:
    """Write a folder's model or policy as a file that runs without this library.

    Args:
        config: The command's flags. Its ``network`` may be a ``DynamicsNetwork``.

    Returns:
        The result object. Its ``files`` has the inputs and the outputs of each file by its path.
    """
    with Stopwatch() as stopwatch:
        check_settings(config)
        kind: str = "onnx" if config.format == "auto" else config.format
        if config.out is not None:
            ending = check_path(Path(config.out), "out")
            if config.format not in ("auto", kind := ending):
                raise InputError(
                    f"`format` is {config.format}, so `out` must end in .{config.format}."
                )
        source, columns = Path(config.folder), {}
        made_by = require_command(source, ["fit", "control", "train", "imitate", "save"])
        goal = {x: import_named(x, getattr(config, x)) for x in ("reward_fn", "done_fn")}
        value = load(source, config.run, network=config.network, **goal)
        if made_by in ("train", "imitate"):
            columns = read_result(locate(source, config.run)[0], [made_by])["data"]
        options = {x: getattr(config, x) for x in ("member", "context", "paths")}
        options |= {"equilibrium": not config.no_equilibrium, "planner": not config.no_planner}
        contents = prepare(value, kind, at=_point(config.at), columns=columns, **options)
        out = Path(config.out or new_folder("export") / f"{source.resolve().name}.{kind}")
        files = write(contents, out)
        described = [
            f"{Path(path).name} takes {_names(x['inputs'])} and gives {_names(x['outputs'])}."
            if "inputs" in x
            else f"{Path(path).name} holds A, B, C, D and dt, with {x['states']} states."
            for path, x in files.items()
        ]
        run = {"name": str(source), "seed": 0, "hparams": {}, "status": "finished", "metrics": {}}
        result = {
            "command": "export",
            "config": asdict(config) | {"format": kind},
            "verdict": " ".join([f"Exported as {FORMATS[kind]}.", *described]),
            "files": files,
            "runs": [run],
            "baselines": {},
            "notes": [],
            "out": out,
            "timing": stopwatch.timing() | {"resumed_steps": 0},
        }
        return plain(result)


def _point(terms: tuple[str, ...]) -> dict[str, float]:
    point = {}
    for term in terms:
        name, _, value = term.rpartition("=")
        try:
            point[name] = float(value)
        except ValueError:
            name = ""
        if not name:
            raise InputError(f"`at` has {term!r}. Write COL=X, as in level=4.5.")
    return point


def _names(shapes: dict[str, Any]) -> str:
    return ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
