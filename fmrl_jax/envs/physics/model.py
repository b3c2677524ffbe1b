"""Load a MuJoCo model, and give it an engine."""

import logging
from pathlib import Path

import mujoco

from fmrl_jax.envs.physics.state import Engine
from fmrl_jax.errors import InputError
from fmrl_jax.extras import require_extra


def log_warnings() -> None:
    """Send MuJoCo's warnings to a logger, unless the program has a handler of its own.

    Without a handler MuJoCo prints them and writes them to ./MUJOCO_LOG.TXT.
    """
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(logging.getLogger("mujoco").info)


def load_model(path: Path) -> mujoco.MjModel:
    log_warnings()
    if not path.is_file():
        raise InputError(f"There is no MJCF file {path}. Check the path.")
    try:
        return mujoco.MjModel.from_xml_path(str(path))
    except ValueError as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"MuJoCo cannot load {path}: {reason}. Correct the file.") from error


def make_engine(
    model: mujoco.MjModel, physics: str, *, frames: int = 1, **mjx_options: int
) -> Engine:
    """An engine that takes ``frames`` steps of the model. ``mjx_options`` are fields of ``opt``."""
    # Importing MJX takes seconds, which a user of C MuJoCo need not wait for.
    if physics == "mujoco":
        from fmrl_jax.envs.physics.c_engine import CEngine

        return CEngine(model, frames)
    if physics == "warp":
        require_extra("warp", "MuJoCo Warp's tasks")
        from fmrl_jax.envs.physics.warp_engine import WarpEngine

        # Its solver stops once it has converged, so it keeps the model's own limits.
        return WarpEngine(model, frames)
    from fmrl_jax.envs.physics.mjx_engine import MjxEngine

    return MjxEngine(model, frames, **mjx_options)
