"""What each command takes. Nothing here imports JAX, so that parsing a command is quick."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

Names = Annotated[tuple[str, ...], arg(metavar="COL [COL ...]")]
Name = Annotated[str | None, arg(metavar="COL")]
Count = Annotated[int | None, arg(metavar="N")]
Number = Annotated[float | None, arg(metavar="X")]
Out = Annotated[Path | None, arg(metavar="PATH")]
Physics = Literal["mjx", "mujoco"]
Function = Annotated[str | None, arg(metavar="MODULE:NAME")]
Markers = Annotated[tuple[float, ...], arg(metavar="X [X ...]")]
Sizes = Annotated[tuple[int, ...], arg(metavar="N [N ...]")]


@dataclass(frozen=True, kw_only=True)
class ColumnConfig:
    """What the columns of recordings mean."""

    observations: Names = ()
    """The columns to predict; by default all numeric ones without another role."""
    actions: Names = ()
    """The columns applied at each row's observation."""
    rewards: Name = None
    """The column of rewards."""
    episode: Name = None
    """The column of episode ids."""
    episode_start: Name = None
    """The column that is 1 in each episode's first row."""
    time: Name = None
    """The clock, in seconds or as dates."""
    angles: Names = ()
    """The observations that wrap at 2π."""
    discrete: bool = False
    """The one action column holds choices numbered from 0."""
    dt: Number = None
    """Resample the recordings to steps of this many seconds, holding the actions."""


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
    processes: Count = None
    """How many processes there are."""
    process_id: Count = None
    """Which of them this is, counting from 0."""
    log: Annotated[tuple[str, ...], arg(metavar="NAME [NAME ...]")] = ()
    """Also log to tensorboard or wandb."""


@dataclass(frozen=True)
class SourceConfig(ColumnConfig):
    """Where a job's trajectories come from."""

    sources: Annotated[Positional[tuple[str, ...]], arg(metavar="SOURCE")] = ()
    """A task (cartpole-swingup, halfcheetah, hopper, walker2d, swimmer, pendulum, brax:NAME,
    gym:ID, an MJCF file), or recordings (CSV, Parquet, .npz, HDF5, a Minari folder)."""
    _: KW_ONLY
    episodes: Count = None
    """Episodes to collect from a task (50 for fit, else 8), or to use from the recordings (all)."""
    noise: float = 0.0
    """A task's observation noise, as a share of each dimension's range."""
    physics: Physics = "mjx"
    """What steps a MuJoCo task. C MuJoCo is faster on a CPU."""
    num_envs: Count = None
    """Environments stepped side by side; by default one for each episode, up to 256 for each
    device."""

    data_seed: int = 0
    """The seed of collecting and splitting, which all runs share."""


@dataclass(frozen=True)
class FitConfig(SweepConfig, SourceConfig):
    """Learn a dynamics model of a task or of recordings, and score it against baselines."""

    _: KW_ONLY
    test: Annotated[tuple[str, ...], arg(metavar="FILE [FILE ...]")] = ()
    """Held-out recordings to score on, in place of a fifth of the sources."""
    horizon: Count = None
    """Steps to predict: 100, or fewer if the episodes are short."""

    history: Count = None
    """Observations that the starting state is estimated from; 1 starts from the last one as it is.
    By default chosen on validation data."""
    loss_horizon: Count = None
    """Steps that the loss rolls out. By default chosen on validation data."""
    beta: Number = None
    """Each step of the loss weighs this much of the one before (1)."""
    weights: Annotated[tuple[float, ...], arg(metavar="X [X ...]")] = ()
    """A weight for each step of the loss, in place of --beta and --loss-horizon."""
    loss: Literal["mse", "nll", "identity", "heuristic", "implicit"] = "mse"
    """Deterministic networks and the squared error, or Gaussian ones and the likelihood. The other
    three train Gaussian ones by policy gradient, on the rewards of fmrl reward."""
    entropy: float = 1.0
    """λ, the weight of the entropy in policy gradient."""
    rollout: Literal["mean", "sampled"] = "mean"
    """What a Gaussian network's rollout feeds back."""
    members: int = 4
    """Networks in the ensemble."""
    hidden: Sizes = (64, 64)
    """The sizes of their hidden layers."""
    activation: Literal["auto", "silu", "gated"] = "auto"
    """Gated units multiply, which suits clean mechanics. For a loss of up to 4 steps, auto chooses
    on validation data; past that it is silu."""
    steps: Count = None
    """Gradient steps for each candidate; by default 2,000 to 12,000, growing with the data."""
    batch_size: Count = None
    """Windows in a batch; by default as many as hold 1,024 transitions."""
    learning_rate: float = 1e-2
    """AdamW's peak rate."""
    weight_decay: float = 1e-2
    """AdamW's decay."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of the factors in training's matrix products. bfloat16 is faster for wide networks, where
    the hardware has it. The model is float32 either way."""
    folds: Count = None
    """Choose among candidates by cross-validation with this many folds, and report its scores."""

    seed: int = 0
    """The first seed of training."""
    seeds: int = 1
    """How many seeds to run side by side."""
    sweep: Annotated[tuple[str, ...], arg(metavar="NAME=V1,V2 [...]")] = ()
    """A grid over any other settings, or a TOML file with a grid or a random search. It is crossed
    with the seeds."""
    out: Out = None
    """The run folder; the same command again resumes it. By default a new one under runs/."""
    checkpoint_every: Annotated[float, arg(metavar="SECONDS")] = 60.0
    """At most this long between checkpoints."""


@dataclass(frozen=True)
class CollectConfig(GoalConfig):
    """Roll out a random or a trained policy and save the episodes."""

    task: Annotated[Positional[str], arg(metavar="TASK")]
    """cartpole-swingup, halfcheetah, hopper, walker2d, swimmer, pendulum, brax:NAME, gym:ID,
    minatar:GAME, atari:GAME, or an MJCF file."""
    _: KW_ONLY
    policy: Annotated[Path | None, arg(metavar="RUN")] = None
    """A run folder made by train or imitate. By default the actions are random."""
    run: int = 0
    """Which of the folder's runs."""
    episodes: int = 50
    """Episodes to collect."""
    noise: float = 0.0
    """Observation noise, as a share of each dimension's range."""
    physics: Physics = "mjx"
    """What steps a MuJoCo task. C MuJoCo is faster on a CPU."""
    num_envs: Count = None
    """Environments stepped side by side; by default one for each episode, up to 256 for each
    device."""
    seed: int = 0
    """The seed of starts, actions and noise."""
    out: Out = None
    """The .npz file to write. By default in a new folder under runs/."""


@dataclass(frozen=True)
class PredictConfig:
    """Write a model's forecast, with intervals, for your own file.

    Rows at the file's end that have actions and blank observations are the plan to forecast. A
    model without actions forecasts past the end. Otherwise the file's last rows are forecast from
    those before them, and written beside what was recorded. A run of reward predicts each row.
    """

    folder: Annotated[Positional[Path], arg(metavar="RUN")]
    """A run folder made by fit, forecast or reward."""
    file: Annotated[Positional[Path], arg(metavar="FILE")]
    """Recordings or a table with the model's columns."""
    _: KW_ONLY
    horizon: Count = None
    """Steps to predict: the whole plan, or the horizon that the model was scored on."""
    context: Count = None
    """Show the model the first this many rows, and forecast those that follow."""
    episode_index: Count = None
    """Which of the file's episodes, counting from 0; by default the last."""
    level: float = 0.9
    """The share of outcomes that the interval holds."""
    missing: Markers = ()
    """For a run of forecast: values that stand for a missing one, beside the run's own."""
    model: Function = None
    """For a run of forecast on a function of your own: that function again."""
    run: int = 0
    """Which of the folder's runs."""
    seed: int = 0
    """The seed of the sample paths."""
    out: Out = None
    """The CSV file to write. By default in a new folder under runs/."""


@dataclass(frozen=True, kw_only=True)
class DiclConfig:
    """How a language model continues a trajectory."""

    components: Count = None
    """How many components DICL continues; by default half of the features."""
    transform: Literal["pca", "ica"] = "pca"
    """What finds those components."""
    digits: int = 2
    """The digits of each number that a language model reads."""
    rollout: Literal["sampled", "mean", "mode"] = "sampled"
    """What a language model's rollout feeds back. The mean and the mode make a single path, which
    is faster and has intervals that are too narrow far ahead."""


@dataclass(frozen=True)
class InContextConfig(DiclConfig, SourceConfig):
    """What the jobs that run world models on a context share."""

    _: KW_ONLY
    samples: int = 32
    """Sample paths in each forecast."""
    seed: int = 0
    """The seed of the sample paths, and of training an ensemble."""
    out: Out = None
    """The run folder; the same command again resumes it. By default a new one under runs/."""
    checkpoint_every: Annotated[float, arg(metavar="SECONDS")] = 60.0
    """At most this long between checkpoints, if one forecast takes less."""


@dataclass(frozen=True)
class CompareConfig(InContextConfig):
    """Score world models on the same windows, each from its context alone."""

    _: KW_ONLY
    models: Annotated[tuple[str, ...], arg(metavar="MODEL [MODEL ...]")] = (
        "persistence",
        "mean",
        "linear",
    )
    """persistence, mean, linear, kernel, ensemble, or a run folder; tsfm:ID or hybrid:ID, with a
    time-series model; vicl:ID, dicl-s:ID or dicl-sa:ID, with a language model. ID is a name on
    Hugging Face, or a folder."""
    context: Count = None
    """Rows shown to each model: 300, or fewer if the episodes are short."""
    horizon: Count = None
    """Steps to predict: 20, or fewer if the episodes are short."""
    windows: int = 8
    """How many contexts to forecast from, evenly spread over the data."""
    context_lengths: int = 4
    """One-step error is also measured at this many lengths of context, each half the one before."""


@dataclass(frozen=True)
class EvaluateConfig(InContextConfig):
    """Estimate a policy's return from the start of its episodes."""

    _: KW_ONLY
    model: Annotated[str, arg(metavar="MODEL")] = "linear"
    """persistence, mean, linear, kernel, ensemble, tsfm:ID, hybrid:ID, vicl:ID, dicl-s:ID or
    dicl-sa:ID. It sees no future action. ID is a name on Hugging Face, or a folder."""
    context: Count = None
    """Steps of each episode that the model sees; by default half of the longest episode, and at
    most 500."""
    horizon: Count = None
    """Steps that follow the context; by default to the end of the longest episode."""


@dataclass(frozen=True)
class ReportConfig:
    """Compare runs on one page: their scores, and their curves with intervals over seeds."""

    folders: Annotated[Positional[tuple[Path, ...]], arg(metavar="RUN")] = ()
    """Run folders that are scored alike. The shards of a sweep count as one."""
    _: KW_ONLY
    out: Out = None
    """The HTML file to write, with a CSV of the runs beside it. By default in a new folder under
    runs/."""
