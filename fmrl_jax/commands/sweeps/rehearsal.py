"""Checking every part of a sweep before any of them trains, and ``--dry-run``."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import jax
from rich import filesize

from fmrl_jax.backend.memory import Demand
from fmrl_jax.commands.sweeps.growth import hand_down
from fmrl_jax.commands.sweeps.parts import Part
from fmrl_jax.errors import InputError
from fmrl_jax.reports.numbers import counted, settings_text
from fmrl_jax.runs.folder import CONFIG, Rehearsed, part_folder
from fmrl_jax.runs.waves import wave_room

Job = Callable[[Any], dict[str, Any]]
PAGE, LOG = 400_000, 20_000
"""The usual bytes of a report, and of a run's log and result in each stage."""


def rehearse(job: Job, config: Any, parts: Sequence[Part], out: Path | None) -> list[Rehearsed]:
    """What each part says of itself. Those with the same static values say the same."""
    known: dict[Any, Rehearsed] = {}
    for number, part in enumerate(parts):
        if part.static in known:
            continue
        with tempfile.TemporaryDirectory() as scratch, naming(part):
            folder = Path(scratch)
            if out is not None and (part_folder(out, number) / CONFIG).exists():
                folder = part_folder(out, number)  # It holds the episodes that it collected.
            elif out is not None:
                hand_down(out, folder, dict(part.static))
            try:
                job(part.config(config, folder, dry_run=True))
            except Rehearsed as rehearsed:
                known[part.static] = rehearsed.with_traceback(None)
    return [known[part.static] for part in parts]


@contextmanager
def naming(part: Part) -> Iterator[None]:
    """A refusal says which values it is about."""
    try:
        yield
    except InputError as error:
        if not part.static:
            raise
        raise InputError(f"With {settings_text(dict(part.static))}: {error}") from error


def estimates(config: Any, parts: Sequence[Part], demands: Sequence[Demand]) -> dict[str, Any]:
    """The entries of a dry run's result."""
    rows = [_row(part, demand) for part, demand in zip(parts, demands, strict=True)]
    plan = {
        "runs": sum(row["runs"] for row in rows),
        "compilations": sum(row["compilations"] for row in rows),
        "memory_bytes": max(row["memory_bytes"] for row in rows),
        "disk_bytes": sum(row["disk_bytes"] for row in rows),
        "groups": rows,
    }
    planned = {
        place: {"seed": config.seed + seed, "hparams": dict(part.static) | point}
        for part in parts
        for place, ((_, point), seed) in zip(
            part.places(config.seeds), product(part.points, part.seeds), strict=True
        )
    }
    return {
        "plan": plan,
        "runs": [
            {"name": "planned", **planned[place], "status": "planned", "metrics": {}}
            for place in sorted(planned)
        ],
        "verdict": f"{counted(plan['runs'], 'run')} in {counted(len(rows), 'group')}, with "
        f"{counted(plan['compilations'], 'compilation')} of a training loop. They take about "
        f"{filesize.decimal(int(plan['memory_bytes']))} of memory, beside JAX's own, and "
        f"{filesize.decimal(int(plan['disk_bytes']))} of disk. Nothing was trained or written.",
    }


def _row(part: Part, demand: Demand) -> dict[str, Any]:
    runs, devices = len(part), jax.local_devices()
    at_once = min(runs, max(int(wave_room(devices) // max(demand.working, 1)), len(devices)))
    kept = runs * demand.stages * demand.kept
    return {
        "static": dict(part.static),
        "runs": runs,
        "waves": -(-runs // at_once),
        "compilations": demand.programs,
        "memory_bytes": int(demand.shared + at_once * demand.working + kept),
        "disk_bytes": int(kept + runs * (demand.stored + LOG * demand.stages) + demand.data + PAGE),
    }
