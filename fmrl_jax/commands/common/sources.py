"""The data of a job: collected from a task, or read from recordings."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeGuard, cast

from fmrl_jax.commands.common.config import ColumnConfig, SourceConfig
from fmrl_jax.commands.common.episode_cache import EpisodeCache
from fmrl_jax.commands.common.goals import (
    task_digest,
    task_fingerprint,
    task_settings,
    with_physics,
)
from fmrl_jax.commands.common.playing import play
from fmrl_jax.commands.fit.config import FitConfig
from fmrl_jax.data import Schema, Trajectories, load_trajectories
from fmrl_jax.data.files.dataframes import DataFrame
from fmrl_jax.data.files.numeric_clocks import AS_RELEASED
from fmrl_jax.data.files.saving import save_transitions, with_schema
from fmrl_jax.data.files.tables import listed, matching
from fmrl_jax.data.ids import NO_ID
from fmrl_jax.data.overlap import repeated_share
from fmrl_jax.data.segments import align, digest, first_episodes
from fmrl_jax.dynamics.pretraining import FAMILY_EPISODES, require_on_device
from fmrl_jax.envs import make_env
from fmrl_jax.envs.collection import count_lanes
from fmrl_jax.envs.excitation import Excitation
from fmrl_jax.envs.make import is_task, task_choices
from fmrl_jax.envs.randomisation import is_randomised
from fmrl_jax.envs.spec import numbering_notes, require_vectors, schema_of, spec_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env
from fmrl_jax.registry import Given
from fmrl_jax.runs.folder import Fingerprint, RunFolder
from fmrl_jax.settings import TASK_SETTINGS

PathLike = str | os.PathLike[str]
InMemory = Trajectories | Mapping[str, Any] | DataFrame

FIT_EPISODES = 50
CONTEXT_EPISODES = 8
COLLECTED = "episodes.npz"
_SELECTING = ("observations", "actions", "inputs", "angles", "dt")
_TABLE_ONLY = (
    "rewards",
    "episode",
    "episode_start",
    "id",
    "time",
    "time_unit",
    "discrete",
    "continuous",
    "first_axis",
)
_NOT_CONFIGURATION = ("sources", "test", "out", "checkpoint_every", "num_envs")


@dataclass(frozen=True)
class Sources:
    """A job's trajectories, with their name for messages and their digest."""

    label: str
    data: Trajectories
    test: Trajectories | None
    digest: str
    collected: dict[str, Any] | None = None
    """A task's new episodes, which the run folder does not hold yet."""
    fingerprint: Fingerprint | None = None
    """That of a task's files or code, for ``folder.begin``. Recordings have only their digest."""
    chosen: dict[str, Any] = field(default_factory=dict)
    """A task's physics and number of environments, for the result's ``config``."""
    env: Env | None = None
    """The task, if the source is one."""

    def describe(self) -> dict[str, Any]:
        """The entry ``data`` of a result."""
        return {
            "source": self.label,
            "episodes": self.data.num_episodes,
            "transitions": self.data.num_transitions,
            "dropped_rows": self.data.dropped_rows,
            **asdict(self.data.schema),
        }

    def keep(self, folder: RunFolder) -> None:
        """Store new episodes, so that resuming neither simulates again nor depends on rounding."""
        if self.collected is not None:
            # The arrays already hold the keys that describe them.
            save_transitions(folder.path / COLLECTED, self.collected, Schema(observations=()))


def source_settings(config: SourceConfig) -> dict[str, Any]:
    """What a run folder must agree on. Files are known by their digest, wherever they lie."""
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    task = next((Path(name).name for name in config.sources if is_task(name)), None)
    if settings.get("init"):
        settings["init"] = Path(settings["init"]).name
    # On a stream, their number decides what training sees.
    return (
        settings | {"task": task} | ({"stream_envs": config.num_envs} if _streams(config) else {})
    )


def _streams(config: SourceConfig) -> bool:
    return isinstance(config, FitConfig) and config.stream


def as_paths(sources: PathLike | Iterable[PathLike]) -> tuple[str, ...]:
    """One name or path, or several, as a tuple of texts."""
    several = [sources] if isinstance(sources, str | os.PathLike) else sources
    return tuple(os.fspath(source) for source in several)


def read_sources(
    config: SourceConfig,
    folder: RunFolder,
    data: InMemory | Env | None,
    *,
    episodes: int,
    steps: Mapping[str, int],
    cache: EpisodeCache | None = None,
) -> Sources:
    """The data that the config names, or the recordings or the task that the caller passes.

    A task plays ``episodes`` unless the config says otherwise. Each must have room for ``steps``,
    which are listed under the flags that ask for them. The ``cache`` may hold those episodes
    already, and a dry run leaves them there.
    """
    if bool(config.sources) == (data is not None):
        raise InputError("Name one task or some recordings, such as cartpole-swingup or log.csv")
    if _is_env(data):
        config, data = replace(config, sources=(Given(data),)), None
    label = ", ".join(Path(source).name for source in config.sources) or "the data"
    if any(map(is_task, config.sources)):
        return _from_task(config, folder, label, config.episodes or episodes, steps, cache)
    if config.physics == "mjx":  # It was the default once, and so is no mistake.
        config = replace(config, physics=SourceConfig.physics)
    _refuse_flags(config, (*TASK_SETTINGS, "num_envs"), "a task, not to recordings")
    if _streams(config):
        raise InputError("`stream` applies to a task, not to recordings. Leave it out.")
    if isinstance(data, Trajectories):
        _refuse_flags(config, _SELECTING + _TABLE_ONLY, "data that has yet to be loaded")
    else:
        _refuse_unknown_task(config.sources)
        data = load_trajectories(
            list(config.sources) if data is None else cast(Mapping[str, Any], data),
            **reading_flags(config, folder),
        )
    data = first_episodes(data, config.episodes or data.num_episodes)
    return Sources(label, data, None, digest(data))


def read_fit_sources(
    config: FitConfig,
    folder: RunFolder,
    data: InMemory | Env | None,
    test: InMemory | None,
    cache: EpisodeCache,
) -> Sources:
    """The same, with the held-out recordings.

    The check of a sweep leaves a task's episodes in the ``cache``, for all parts that need them.
    """
    if config.test and test is not None:
        raise InputError("The test data is given twice, in the config and in memory. Give one.")
    if config.test:
        test = load_trajectories(list(config.test), **reading_flags(config, folder))
    elif not (test is None or isinstance(test, Trajectories)):
        test = load_trajectories(test, **reading_flags(config, folder))
    steps = {
        "--horizon or --history": (config.horizon or 1) + (config.history or 1) - 1,
        "--loss-horizon": config.loss_horizon or 1,
    }
    episodes = FAMILY_EPISODES if config.stream or config.randomise else FIT_EPISODES
    sources = read_sources(config, folder, data, episodes=episodes, steps=steps, cache=cache)
    if test is None:
        return sources
    test = align(
        test, sources.data.schema, source=", ".join(map(str, config.test)) or "The test data"
    )
    _refuse_overlap(sources.data, test)
    identity = hashlib.sha256((sources.digest + digest(test)).encode()).hexdigest()
    return replace(sources, test=test, digest=identity)


def column_flags(config: ColumnConfig, folder: RunFolder) -> dict[str, Any]:
    """The config's keywords for ``load_trajectories``. A stored run reads its file as it did."""
    flags = {name: getattr(config, name) for name in _SELECTING + _TABLE_ONLY}
    flags["id"] = folder.resolve("id", None, NO_ID)
    return flags | {"time_unit": folder.resolve("time_unit", None, AS_RELEASED)}


def reading_flags(config: ColumnConfig, folder: RunFolder) -> dict[str, Any]:
    """The same, for a folder that may be from a release in which every empty cell cut."""
    return column_flags(config, folder) | {"holes": folder.resolve("holes", "mask", "cut")}


def _is_env(data: object) -> TypeGuard[Env]:
    # A DataFrame shows its columns as attributes, and they may be called reset and step.
    return isinstance(data, Env) and callable(data.step)


def _from_task(
    config: SourceConfig,
    folder: RunFolder,
    label: str,
    episodes: int,
    steps: Mapping[str, int],
    cache: EpisodeCache | None,
) -> Sources:
    if len(config.sources) > 1:
        raise InputError("A task cannot be mixed with other sources. Collect it to a file first.")
    _refuse_flags(config, _TABLE_ONLY, "recordings, not to a task")
    (task,) = config.sources
    config = with_physics(config, folder, task, episodes, streams := _streams(config))
    env = make_env(task, **task_settings(config))
    require_vectors(spec_of(env), "A world model")
    if isinstance(config, FitConfig) and is_randomised(env):
        episodes = config.episodes or FAMILY_EPISODES  # The user's own task needs no flag to be so.
    if streams:
        _refuse_flags(config, ("dt",), "recordings, not to a stream")
        require_on_device(env)
    for flags, needed in steps.items():
        if needed > (most := spec_of(env).max_steps):
            raise InputError(
                f"An episode of {task} has at most {most:,} steps. Lower {flags} to fit in one."
            )
    selection = {name: getattr(config, name) for name in _SELECTING}
    schema = schema_of(env)
    _refuse_unknown_columns(config, schema.observations, schema.actions)
    arrays = None
    if not (folder.path / COLLECTED).is_file():
        key = config.sources, episodes, *task_settings(config).values(), config.data_seed, streams
        policy = Excitation(spec_of(env)) if streams else None
        played = cache.get(key) if cache else None
        arrays = with_schema(
            played or play(env, config.data_seed, episodes, config.num_envs, policy), schema
        )
        if cache and isinstance(config, FitConfig) and config.dry_run:
            cache.put(key, arrays)
    data = load_trajectories(arrays or folder.path / COLLECTED, **selection)
    data = replace(data, notes=(*data.notes, *numbering_notes(spec_of(env))))
    chosen = {"physics": config.physics, "num_envs": config.num_envs or count_lanes(env, episodes)}
    return Sources(
        label, data, None, task_digest(task), arrays, task_fingerprint(task), chosen, env
    )


def _refuse_flags(config: SourceConfig, names: tuple[str, ...], scope: str) -> None:
    for name in names:
        if getattr(config, name) != getattr(SourceConfig, name):
            raise InputError(f"`{name}` applies to {scope}. Leave it out.")


def _refuse_unknown_task(sources: tuple[str, ...]) -> None:
    for source in map(Path, sources):
        if not source.exists() and not source.suffix and len(source.parts) == 1:
            raise InputError(
                f"{source} is neither a file nor a task. The tasks are {task_choices()}."
            )


def _refuse_unknown_columns(
    config: SourceConfig, observations: tuple[str, ...], actions: tuple[str, ...]
) -> None:
    for name in (*config.observations, *config.angles, *config.actions, *config.inputs):
        if not matching(name, observations + actions):
            raise InputError(
                f"{config.sources[0]} has no column {name!r}. Choose from "
                f"{listed(observations + actions)}."
            )


def _refuse_overlap(data: Trajectories, test: Trajectories) -> None:
    if repeated_share(test, data) > 0.5:
        raise InputError(
            "Most of the test recordings repeat rows of the training data, so their score would "
            "mean nothing. Give --test other recordings, or leave it out."
        )
