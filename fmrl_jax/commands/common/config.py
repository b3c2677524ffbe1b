"""What each command takes. Nothing here imports JAX, so that parsing a command is quick."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

Names = Annotated[tuple[str, ...], arg(metavar="COL [COL ...]")]
Name = Annotated[str | None, arg(metavar="COL")]
Out = Annotated[Path | None, arg(metavar="PATH")]
TimeUnit = Literal["d", "h", "min", "s", "ms", "us", "ns"] | None
Physics = Literal["auto", "mjx", "mujoco", "warp"]
Randomise = Annotated[tuple[str, ...], arg(metavar="NAME=LOW,HIGH [...]")]
Function = Annotated[str | None, arg(metavar="MODULE:NAME")]


@dataclass(frozen=True, kw_only=True)
class ColumnConfig:
    """What the columns of recordings mean."""

    observations: Names = ()
    """The columns to predict; by default all numeric ones without another role."""
    actions: Names = ()
    """The columns applied at each row's observation."""
    inputs: Names = ()
    """Measured columns that drive the system and that nobody chooses, such as the weather."""
    rewards: Name = None
    """The column of rewards."""
    episode: Name = None
    """The column of episode ids."""
    episode_start: Name = None
    """The column that is 1 in each episode's first row."""
    id: Name = None
    """The column that names the series of a long table, or none; by default unique_id, or one that
    plainly does."""
    time: Name = None
    """The clock, as numbers or dates."""
    time_unit: TimeUnit = None
    """What a numeric clock counts; by default what its header or its size tells, or seconds."""
    angles: Names = ()
    """The observations that wrap at 2π."""
    discrete: bool = False
    """Each action column holds choices numbered from 0."""
    continuous: bool = False
    """The actions are amounts, such as a duty cycle, even if they are stored as integers."""
    first_axis: Literal["auto", "episodes", "steps"] = "auto"
    """Whether stacked arrays are [episodes, steps, dim] or [steps, envs, dim]."""
    dt: float | None = None
    """Resample the recordings to steps of this many seconds, holding the actions. For recordings
    without a clock, it states their step."""


@dataclass(frozen=True, kw_only=True)
class GoalConfig:
    """A goal of your own."""

    reward_fn: Function = None
    """A JAX function of the observation, action and next observation, in place of the reward."""
    done_fn: Function = None
    """The same for whether the episode terminates."""
    action_bounds: Annotated[tuple[float, ...], arg(metavar="LOW HIGH [...]")] = ()
    """The limits of all actions, or of each in turn."""


@dataclass(frozen=True, kw_only=True)
class SweepConfig:
    """How the runs of a job that trains are planned, divided and watched."""

    dry_run: bool = False
    """Check all input, print the runs, compilations, memory and disk, and train nothing."""
    shard: Annotated[str | None, arg(metavar="I/N")] = None
    """Only slice I of N independent ones, counting from 0, for a job array. fmrl report merges
    their folders."""
    coordinator: Annotated[str | None, arg(metavar="HOST:PORT")] = None
    """Share the runs among several processes, of which the first listens here. Under Slurm and on
    a TPU pod, auto. All need the same --out."""
    processes: int | None = None
    """How many processes there are."""
    process_id: int | None = None
    """Which of them this is, counting from 0."""
    log: Annotated[tuple[str, ...], arg(metavar="NAME [NAME ...]")] = ()
    """Also log to tensorboard or wandb."""


@dataclass(frozen=True)
class SourceConfig(ColumnConfig):
    """Where a job's trajectories come from."""

    sources: Annotated[Positional[tuple[str, ...]], arg(metavar="SOURCE")] = ()
    """A task (cartpole-swingup, halfcheetah, hopper, walker2d, swimmer, pendulum, brax:NAME,
    gym:ID, dmc:DOMAIN-TASK, playground:NAME, an MJCF file, your own Env as MODULE:NAME), or
    recordings (CSV or other text, Parquet, .xlsx, .mat, .npz, HDF5, a data set's folder)."""
    _: KW_ONLY
    episodes: int | None = None
    """Episodes to collect from a task (50 for fit, or 200 if it is randomised or streams; else
    8), or to use from the recordings (all)."""
    noise: float = 0.0
    """A task's observation noise, as a share of each dimension's range."""
    physics: Physics = "auto"
    """What steps a MuJoCo task. auto takes C MuJoCo on a CPU where that is quicker, else MJX."""
    action_repeat: int = 1
    """The simulator's steps for each action."""
    randomise: Randomise = ()
    """What each episode draws anew, log-uniformly: factors on mass, damping, friction, armature,
    gear and gravity, or for pendulum on mass, length and gravity. mass:BODY is one part's, and
    mass:each gives every part its own. Also noise and offset, as shares of the range, and delay, in
    steps."""
    num_envs: int | None = None
    """Environments stepped side by side; by default one for each episode, up to 256 for each CPU
    core and 4,096 for each accelerator."""

    data_seed: int = 0
    """The seed of collecting and splitting, which all runs share."""
