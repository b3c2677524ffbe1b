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
    """The columns of actions. Each row's action is applied at that row's observation."""
    inputs: Names = ()
    """Columns that drive the system and are measured but cannot be chosen, such as the weather."""
    rewards: Name = None
    """The column of rewards."""
    episode: Name = None
    """The column of episode ids."""
    episode_start: Name = None
    """The column that is 1 in each episode's first row."""
    id: Name = None
    """In a long table, the column that says which series a row belongs to; none if there is no such
    column. By default unique_id, or a column that clearly does so."""
    time: Name = None
    """The column of times, as numbers or dates."""
    time_unit: TimeUnit = None
    """The unit of numeric times. By default it is inferred from the column's header or values, or
    else is seconds."""
    angles: Names = ()
    """The observations that wrap at 2π."""
    discrete: bool = False
    """The actions are discrete: each column holds choices numbered from 0."""
    continuous: bool = False
    """The actions are continuous, such as a duty cycle, even if they are stored as integers."""
    first_axis: Literal["auto", "episodes", "steps"] = "auto"
    """Whether stacked arrays are [episodes, steps, dim] or [steps, envs, dim]."""
    dt: float | None = None
    """Resample the recordings to steps of this many seconds, holding the actions. For recordings
    without a clock, it states their step."""


@dataclass(frozen=True, kw_only=True)
class GoalConfig:
    """A goal of your own."""

    reward_fn: Function = None
    """Your own reward: a JAX function of the observation, the action and the next observation."""
    done_fn: Function = None
    """Your own test of whether the episode terminates, with the same arguments as `reward_fn`."""
    action_bounds: Annotated[tuple[float, ...], arg(metavar="LOW HIGH [...]")] = ()
    """The actions' lower and upper limits: one pair for all, or one pair for each."""


@dataclass(frozen=True, kw_only=True)
class SweepConfig:
    """How the runs of a job that trains are planned, divided and watched."""

    dry_run: bool = False
    """Check all input, print the runs, compilations, memory and disk, and train nothing."""
    shard: Annotated[str | None, arg(metavar="I/N")] = None
    """Run only slice I of N, counting from 0, as one job of an array. fmrl report merges the
    slices' folders."""
    coordinator: Annotated[str | None, arg(metavar="HOST:PORT")] = None
    """Share the runs among several processes. Give the first one's address, or auto under Slurm and
    on a TPU pod. All need the same --out."""
    processes: int | None = None
    """With `coordinator`: the number of processes."""
    process_id: int | None = None
    """With `coordinator`: the number of this process, counting from 0."""
    log: Annotated[tuple[str, ...], arg(metavar="NAME [NAME ...]")] = ()
    """Also log to tensorboard or wandb."""


@dataclass(frozen=True)
class SourceConfig(ColumnConfig):
    """Where a job's trajectories come from."""

    sources: Annotated[Positional[tuple[str, ...]], arg(metavar="SOURCE [SOURCE ...]")] = ()
    """One task (cartpole-swingup, halfcheetah, hopper, walker2d, swimmer, pendulum, brax:NAME,
    gym:ID, dmc:DOMAIN-TASK, playground:NAME, an MJCF file, your own Env as MODULE:NAME), or any
    number of recordings (CSV or other text, Parquet, .xlsx, .mat, .npz, HDF5, a data set's folder).
    Give them before the flags."""
    _: KW_ONLY
    episodes: int | None = None
    """How many episodes to collect from a task, or to use from the recordings. By default all
    recorded ones; from a task, 8 for compare and evaluate, and 50 for fit, or 200 if it randomises
    or streams."""
    noise: float = 0.0
    """A task's observation noise, as a share of each dimension's range."""
    physics: Physics = "auto"
    """The engine of a MuJoCo task. auto takes mujoco, the C library, on a CPU where that is
    quicker, and otherwise mjx."""
    action_repeat: int = 1
    """Hold each action for this many steps of the simulator."""
    randomise: Randomise = ()
    """Randomise the task in each episode, such as mass=0.5,2. The range is a log-uniform factor on
    mass, damping, friction, armature, gear or gravity; pendulum has mass, length and gravity.
    mass:BODY scales one body, and mass:each draws a factor for every body. noise and offset take
    shares of each observation's range, and delay takes steps."""
    num_envs: int | None = None
    """Environments stepped side by side; by default one for each episode, up to 256 for each CPU
    core and 4,096 for each accelerator."""

    data_seed: int = 0
    """The seed of collecting and splitting, which all runs share."""
