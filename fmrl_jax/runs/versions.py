"""The versions of packages, for a record."""

from collections.abc import Iterable
from importlib import metadata

import fmrl_jax


def versions_of(packages: Iterable[str]) -> dict[str, str | None]:
    """None for one that is not installed. Ours is that of the running code, installed or not."""
    return {name: fmrl_jax.__version__ if name == "fmrl-jax" else _of(name) for name in packages}


def _of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
