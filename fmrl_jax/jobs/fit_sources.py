"""The data of ``fit``: collected from a task, or read from recordings."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fmrl_jax.data import Schema, Trajectories, load_trajectories
from fmrl_jax.data.overlap import repeated_share
from fmrl_jax.data.saving import save_transitions, with_schema
from fmrl_jax.data.segments import align, digest, first_episodes
from fmrl_jax.data.tables import listed, matching
from fmrl_jax.envs import is_task, make_env, schema_of
from fmrl_jax.envs.registry import TASKS
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.errors import InputError
from fmrl_jax.jobs.checks import flag
from fmrl_jax.jobs.collecting import play
from fmrl_jax.jobs.configs import FitConfig
from fmrl_jax.runs.folder import RunFolder

EPISODES = 50
COLLECTED = "episodes.npz"
_SELECTING = ("observations", "actions", "angles", "dt")
_TABLE_ONLY = ("rewards", "episode", "episode_start", "time", "discrete")
_TASK_ONLY = ("noise", "physics", "num_envs")


@dataclass(frozen=True)
class Sources:
    label: str
    data: Trajectories
    test: Trajectories | None
    digest: str
    collected: dict[str, Any] | None = None
    """A task's new episodes, which the run folder does not hold yet."""

    def keep(self, folder: RunFolder) -> None:
        """Store new episodes, so that resuming neither simulates again nor depends on rounding."""
        if self.collected is not None:
            # The arrays already hold the keys that describe them.
            save_transitions(folder.path / COLLECTED, self.collected, Schema(observations=()))


def read_sources(config: FitConfig, folder: RunFolder, data: Any, test: Any) -> Sources:
    """The data that the config names, or that the caller holds in memory."""
    if bool(config.sources) == (data is not None):
        raise InputError("Name one task or some recordings, as in: fmrl fit cartpole-swingup")
    columns = {name: getattr(config, name) for name in _SELECTING + _TABLE_ONLY}
    if isinstance(data, Trajectories):
        _refuse_flags(config, _SELECTING + _TABLE_ONLY, "data that has yet to be loaded")
    if config.test and test is not None:
        raise InputError("The test data is given twice, in the config and in memory. Give one.")
    if (config.test or test is not None) and not isinstance(test, Trajectories):
        test = load_trajectories(list(config.test) or test, **columns)
    label = ", ".join(Path(source).name for source in config.sources) or "the data"
    collected = None
    if any(map(is_task, config.sources)):
        data, collected, identity = _from_task(config, folder)
    else:
        _refuse_flags(config, _TASK_ONLY, "a task, not to recordings")
        if not isinstance(data, Trajectories):
            _refuse_unknown_task(config.sources)
            data = load_trajectories(list(config.sources) or data, **columns)
        data = first_episodes(data, config.episodes or data.num_episodes)
        identity = digest(data)
    if test is not None:
        test = align(test, data.schema, source=", ".join(map(str, config.test)) or "The test data")
        _refuse_overlap(data, test)
        identity = hashlib.sha256((identity + digest(test)).encode()).hexdigest()
    return Sources(label, data, test, identity, collected)


def _from_task(config: FitConfig, folder: RunFolder) -> tuple[Trajectories, Any, str]:
    if len(config.sources) > 1:
        raise InputError("A task cannot be mixed with other sources. Collect it to a file first.")
    _refuse_flags(config, _TABLE_ONLY, "recordings, not to a task")
    (task,) = config.sources
    env = make_env(task, noise=config.noise, physics=config.physics)
    needed, most = (config.horizon or 1) + (config.history or 1) - 1, spec_of(env).max_steps
    if max(needed, config.loss_horizon or 1) > most:
        raise InputError(
            f"An episode of {task} has at most {most:,} steps. Lower --horizon, --history or "
            "--loss-horizon to fit in one."
        )
    selection = {name: getattr(config, name) for name in _SELECTING}
    schema = schema_of(env)
    _refuse_unknown_columns(config, schema.observations, schema.actions)
    # The settings fix the episodes, so a task's digest is that of its model.
    model = Path(task).read_bytes() if Path(task).is_file() else str(task).encode()
    identity = hashlib.sha256(model).hexdigest()
    if (folder.path / COLLECTED).is_file():
        return load_trajectories(folder.path / COLLECTED, **selection), None, identity
    episodes = play(env, config.data_seed, config.episodes or EPISODES, config.num_envs)
    arrays = with_schema(episodes, schema)
    return load_trajectories(arrays, **selection), arrays, identity


def _refuse_flags(config: FitConfig, names: tuple[str, ...], scope: str) -> None:
    for name in names:
        if getattr(config, name) != getattr(FitConfig, name):
            raise InputError(f"{flag(name)} applies to {scope}. Leave it out.")


def _refuse_unknown_task(sources: tuple[str, ...]) -> None:
    for source in map(Path, sources):
        if not source.exists() and not source.suffix and len(source.parts) == 1:
            raise InputError(
                f"{source} is neither a file nor a task. The tasks are {', '.join(TASKS)} and "
                "brax:NAME, or an MJCF file."
            )


def _refuse_unknown_columns(
    config: FitConfig, observations: tuple[str, ...], actions: tuple[str, ...]
) -> None:
    for name in (*config.observations, *config.angles, *config.actions):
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
