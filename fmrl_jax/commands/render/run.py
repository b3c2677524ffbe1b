"""``fmrl render``."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.commands.common.goals import Goal
from fmrl_jax.commands.common.messages import command
from fmrl_jax.commands.common.playing import policy_for
from fmrl_jax.commands.common.recorded_tasks import recorded_task, task_as_trained
from fmrl_jax.commands.common.world_models import StoredModel
from fmrl_jax.commands.render.config import RenderConfig
from fmrl_jax.envs.filming import Film, film_forecast, film_policy
from fmrl_jax.envs.spec import schema_of
from fmrl_jax.envs.traits import StepFunction
from fmrl_jax.errors import InputError
from fmrl_jax.extras import require_extra
from fmrl_jax.reports.numbers import amount, counted
from fmrl_jax.runs.files import PARTIAL, check_output, plain
from fmrl_jax.runs.folder import locate, new_folder, read_result
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import check_settings

_SUFFIXES = (".mp4", ".gif")
_PIXELS = (16, 4096)


@command
def render(
    config: RenderConfig,
    *,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
) -> dict[str, Any]:
    """Write a video of a folder's policy, or of its model's forecast beside the truth.

    Args:
        config: The flags of ``fmrl render``. Its ``task`` may be an ``Env``.
        reward_fn: The reward function that the policy was trained with, if that was your own.
        done_fn: The same for terminations.

    Returns:
        The result object. Its ``out`` is the path of the video.
    """
    with Stopwatch() as stopwatch:
        check_settings(config, width=_PIXELS, height=_PIXELS)
        require_extra("video", "Videos")
        if config.out is not None:
            if (suffix := Path(config.out).suffix.lower()) not in _SUFFIXES:
                raise InputError(f"`out` is {config.out}. Name a file that ends in .mp4 or .gif.")
            check_output(Path(config.out), suffix)
        source, goal = Path(config.folder), Goal.of(config, reward_fn, done_fn)
        trained = read_result(locate(source, config.run)[0], ["train", "imitate", "fit"])
        task = os.fspath(config.task or recorded_task(source, trained["config"]))
        env, key = (
            task_as_trained(source, task, trained["config"], goal),
            jax.random.key(config.seed),
        )
        view: Any = {"width": config.width, "height": config.height, "camera": config.camera}
        if trained["command"] == "fit":
            model = StoredModel.open(source, schema_of(env), config.network, config.run)
            sizes = {"horizon": config.steps or trained["config"]["horizon"]}
            film = film_forecast(
                env, key, model, context=trained["data"]["context"], **sizes, **view
            )
            told = "under random actions, with the truth on the left and the forecast on the right"
        else:
            policy = policy_for(source, config.run, env, task, goal, config.network)
            film = film_policy(env, key, policy, steps=config.steps, **view)
            told = f"in which the policy earned {amount(film.reward)}"
        frames = iter(film.frames)
        first = next(frames)  # A machine without OpenGL is refused before a folder is made.
        out = Path(config.out or new_folder("render") / "video.mp4")
        _write(out, film, first, frames)
        metrics = {"steps": film.steps, "return": film.reward}
        run = {"name": str(source), "seed": config.seed, "hparams": {}, "status": "finished"}
        result = {
            "command": "render",
            "config": asdict(config) | {"task": task},
            "verdict": f"Filmed {counted(film.steps, 'step')} of {Path(task).name}, {told}.",
            "runs": [run | {"metrics": metrics}],
            "baselines": {},
            "notes": [],
            "out": out,
            "timing": stopwatch.timing() | {"resumed_steps": 0},
        }
        return plain(result)


def _write(out: Path, film: Film, first: np.ndarray, rest: Iterator[np.ndarray]) -> None:
    """The file appears when it is whole."""
    import imageio.v2 as imageio

    # Otherwise it starts ffmpeg by a fork, which can deadlock beside JAX's threads.
    os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f".video-{os.getpid()}{PARTIAL}{out.suffix.lower()}")
    options: dict[str, Any] = {"fps": film.rate, "macro_block_size": 2, "ffmpeg_log_level": "error"}
    if partial.suffix == ".gif":
        options = {"duration": 1000 / film.rate, "loop": 0}
    try:
        with imageio.get_writer(partial, **options) as video:
            video.append_data(first)
            for frame in rest:
                video.append_data(frame)
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
