"""What ``fmrl train`` takes for each algorithm. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import (
    ColumnConfig,
    DiclConfig,
    GoalConfig,
    Out,
    Physics,
    SweepConfig,
)


@dataclass(frozen=True)
class TrainConfig(SweepConfig, GoalConfig):
    """Learn a controller, by sac, dqn, pets, mbpo, mpc, offline or dicl-sac."""

    task: Annotated[Positional[str], arg(metavar="TASK")]
    """cartpole-swingup, halfcheetah, hopper, walker2d, swimmer, pendulum, brax:NAME, gym:ID,
    minatar:GAME, atari:GAME, or an MJCF file."""
    _: KW_ONLY
    steps: int | None = None
    """Steps of the task, over all environments. By default as many as in 100 whole episodes; 50 for
    dicl-sac, 20 for mbpo and 10 for pets; 500,000 for images; 600 for mpc. For offline, updates
    (50,000)."""
    noise: float = 0.0
    """The task's observation noise, as a share of each dimension's range."""
    physics: Physics = "mjx"
    """What steps a MuJoCo task. C MuJoCo is faster on a CPU."""
    test_episodes: int = 10
    """Episodes of the final score, which training never saw."""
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


@dataclass(frozen=True, kw_only=True)
class OnlineConfig:
    """How a learner meets its task."""

    num_envs: int | None = None
    """Environments stepped side by side: 1; 16 for MinAtar and 4 for Atari."""
    random_steps: int | None = None
    """The first steps take random actions: 1,000, or one episode for pets and mbpo, and at most a
    quarter of --steps. dicl-sac rounds them to whole episodes. For mpc, a third of --steps."""
    buffer_size: int | None = None
    """Transitions in the replay buffer; by default all of them, up to a million, or
    100,000 of Atari."""


@dataclass(frozen=True, kw_only=True)
class AgentConfig:
    """The networks of an agent."""

    hidden: tuple[int, ...] = ()
    """The sizes of the agent's hidden layers: 64 64 for up to 8 observations, and else 256 256.
    After the convolutions, 128 for MinAtar and 512 for Atari."""
    layer_norm: Literal["on", "off"] = "on"
    """Whether the critics normalise their layers."""
    batch_size: int | None = None
    """Transitions in each update of the agent: 128; 64 for MinAtar and 32 for Atari."""
    learning_rate: float | None = None
    """The agent's rate in Adam: 0.001; 0.0005 for dqn on vectors, and 0.0001 for Atari."""
    discount: float | None = None
    """What a reward one step later is worth: 0.99, or 0.995 for dqn on vectors."""
    target_rate: float | None = None
    """How far the target networks move at each update: 0.01, and 0.03 for offline. For dqn 0.05, or
    0.02 on images."""


@dataclass(frozen=True, kw_only=True)
class UpdateConfig:
    """When an agent learns."""

    updates: float | None = None
    """Updates of the agent for each step of the task: 1, or 10 for mbpo; 1/8 for MinAtar and 1/4
    for Atari."""
    update_every: int | None = None
    """Make the updates of this many steps together: 1, or a whole episode for dicl-sac."""


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    """Random changes to the observations that an agent learns from."""

    harmonic: bool = False
    """Remove a random frequency from each observation that the agent learns from."""
    mask: Literal["corners", "band"] = "corners"
    """Which waves of an image count as one frequency: those of Algorithm 2 in the paper Stable
    Basis Deep Neural Policy Training, or the band that its text describes."""
    shift: bool = False
    """Move each image by a few random pixels."""


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The ensemble, as in fit."""

    members: int = 4
    """Networks in the ensemble."""
    model_hidden: tuple[int, ...] = ()
    """The sizes of their hidden layers: 64 64 for up to 8 observations, and else 200 200."""
    activation: Literal["auto", "silu", "gated"] = "auto"
    """Gated units multiply, which suits clean mechanics. Auto picks them for up to 8 observations
    and a loss of up to 4 steps. offline chooses on validation data."""
    history: int | None = None
    """Observations that the state is estimated from: 1, or 8 under --noise. offline chooses on
    validation data."""
    loss_horizon: int | None = None
    """Steps that the loss rolls out: 1, or 8 under --noise. offline chooses on validation data."""
    beta: float | None = None
    """Each step of the loss weighs this much of the one before (1)."""
    weights: tuple[float, ...] = ()
    """A weight for each step of the loss, in place of --beta and --loss-horizon."""
    loss: Literal["mse", "nll"] = "mse"
    """Deterministic networks and the squared error, or Gaussian ones and the likelihood."""
    rollout: Literal["mean", "sampled"] = "mean"
    """What a Gaussian network's rollout feeds back."""
    model_steps: int | None = None
    """Gradient steps each time the model is fitted: 300, or for offline as in fit."""
    model_batch_size: int | None = None
    """Windows in the model's batch: as many as hold 256 transitions, or for offline as in fit."""
    model_learning_rate: float | None = None
    """The model's peak rate in AdamW: 0.005, or for offline as in fit."""
    weight_decay: float = 1e-2
    """The model's decay in AdamW."""


@dataclass(frozen=True, kw_only=True)
class RefitConfig(ModelConfig):
    """An ensemble that keeps learning."""

    refit_every: int | None = None
    """Steps between two fits of the model; by default a quarter of an episode."""


@dataclass(frozen=True, kw_only=True)
class BranchConfig:
    """The rollouts in a model that an agent learns from."""

    branch_length: int | None = None
    """Steps in each rollout of the model: those of half a second, from 10 to 50, and four times
    that for offline. For more than 8 observations, 5."""
    branches: int = 64
    """How many such rollouts start at a time, from real states."""


@dataclass(frozen=True, kw_only=True)
class SacConfig(UpdateConfig, AgentConfig, OnlineConfig, TrainConfig):
    """Soft actor-critic: no model, for continuous actions and cheap experience."""

    temperature: float = 1.0
    """The first weight of the entropy. It is learned from there."""


@dataclass(frozen=True, kw_only=True)
class DqnConfig(AugmentationConfig, UpdateConfig, AgentConfig, OnlineConfig, TrainConfig):
    """Double DQN: no model, for discrete actions."""

    epsilon: float = 0.05
    """The share of random actions, once it has fallen from 1 over the first fifth of training."""


@dataclass(frozen=True, kw_only=True)
class PlannerConfig:
    """The search for each action."""

    planner: Literal["cem", "mppi", "random-shooting"] = "cem"
    """What searches for the plan."""
    horizon: int | None = None
    """Steps in a plan: those of one second, from 20 to 100."""
    candidates: int = 128
    """Plans in each round."""
    rounds: int = 3
    """Rounds of search for each action. Random shooting draws them all at once."""
    elites: float = 0.1
    """The share of the candidates that CEM learns from."""


@dataclass(frozen=True, kw_only=True)
class PetsConfig(PlannerConfig, RefitConfig, OnlineConfig, TrainConfig):
    """Plan every action in a learned ensemble: few steps, if the goal is within sight."""

    particles: int | None = None
    """Rollouts of each plan; by default one for each member."""


@dataclass(frozen=True, kw_only=True)
class MpcConfig(DiclConfig, PlannerConfig, OnlineConfig, TrainConfig):
    """Plan in any world model that follows actions: the fewest steps, and no gradient step."""

    model: Annotated[str, arg(metavar="MODEL")] = "kernel"
    """linear, kernel, hybrid:ID, tsfm:ID of a family that takes covariates, dicl-sa:ID, or a run
    folder of fit."""
    context: int | None = None
    """The latest steps that the model reads; by default all of them, up to 1,000."""
    refit_every: int = 50
    """Steps of training between two fits to the context."""


@dataclass(frozen=True, kw_only=True)
class MbpoConfig(BranchConfig, RefitConfig, SacConfig):
    """SAC on short rollouts of a learned ensemble: few steps, and a policy that acts at once."""

    real_share: float = 0.05
    """The share of each batch that is real."""


@dataclass(frozen=True, kw_only=True)
class DiclSacConfig(DiclConfig, SacConfig):
    """SAC with extra transitions from a language model."""

    model: Annotated[str, arg(metavar="MODEL")] = "vicl:openai-community/gpt2"
    """vicl:ID, dicl-s:ID or dicl-sa:ID; or real, the control, which uses the real next state."""
    alpha: float = 0.05
    """Each batch grows by this share of synthetic transitions."""
    context: int | None = None
    """Steps in each prompt, and between two prompts: an episode, or at most 500."""
    rollout: Literal["sampled", "mean", "mode"] = "mode"
    """What stands for the language model's next value."""


@dataclass(frozen=True)
class OfflineConfig(ColumnConfig, BranchConfig, ModelConfig, AgentConfig, TrainConfig):
    """Learn from recordings alone: fit a model, train SAC in it, and act by guided MPC."""

    task: Annotated[Positional[str], arg(metavar="TASK")] = ""
    """The task that gives the goal and the final score. Without one, the model estimates it."""
    _: KW_ONLY
    data: Annotated[tuple[str, ...], arg(metavar="FILE [FILE ...]")] = ()
    """The recordings, with their actions."""
    episodes: int | None = None
    """How many of their episodes to use; by default all."""
    data_seed: int = 0
    """The seed of splitting them."""
    temperature: float = 1.0
    """The first weight of the entropy. It is learned from there."""
    penalty: float = 0.0
    """The reward lost for each unit of the members' disagreement, as in MOPO."""
    horizon: int = 20
    """Steps that guided MPC looks ahead, before the critics take over."""
    candidates: int = 32
    """Rollouts of the actor for each action."""
    elites: float = 0.25
    """The share of the candidates whose first actions are averaged."""
    particles: int | None = None
    """Rollouts of each candidate; by default one for each member."""


ALGORITHMS: dict[str, Any] = {
    "sac": SacConfig,
    "dqn": DqnConfig,
    "pets": PetsConfig,
    "mbpo": MbpoConfig,
    "mpc": MpcConfig,
    "offline": OfflineConfig,
    "dicl-sac": DiclSacConfig,
}
