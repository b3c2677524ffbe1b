"""The sizes that depend on the device. A run folder keeps those that it began with."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

from fmrl_jax.runs.folder import UNSET, RunFolder

Settings = TypeVar("Settings")


def with_sizes(
    settings: Settings, folder: RunFolder, here: Mapping[str, int], on_cpu: Mapping[str, Any]
) -> tuple[Settings, list[str]]:
    """Fill in the sizes that are None.

    Args:
        settings: A dataclass with a field for each size.
        folder: The job's, before it begins.
        here: The defaults on this device.
        on_cpu: Those on a CPU, which a folder that recorded none had too.

    Returns:
        The settings, and a note if any size that was chosen differs from a CPU's.
    """
    sizes = {name: folder.resolve(name, size, on_cpu[name]) for name, size in here.items()}
    chosen = [
        f"--{name.replace('_', '-')} {size}"
        for name, size in sizes.items()
        if getattr(settings, name) in UNSET and size != on_cpu[name]
    ]
    notes = [f"Chosen for an accelerator: {' and '.join(chosen)}."] if chosen else []
    return replace(cast(Any, settings), **sizes), notes
