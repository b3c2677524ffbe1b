"""The settings of the agents: the keywords of their recipes, and the flags of ``fmrl train``.

Nothing here imports JAX, so that parsing a command is quick. A setting that is None or empty is
chosen for the task by the agent's recipe, which is in the file of its learner.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from tyro.conf import arg

from fmrl_jax.incontext.settings import DiclSettings

if TYPE_CHECKING:
    Init: TypeAlias = object
else:
    # A flag names a folder. From Python, the setting is the model or the policy itself.
    Init = Annotated[str | None, arg(metavar="RUN")]


@dataclass(frozen=True, kw_only=True)
class OnlineSettings:
    """How long and how widely a learner acts in its task."""

    steps: int | None = None
    """Steps of the task, summed over all environments. By default those of 100 whole episodes, or
    of 50 for dicl-sac, 20 for mbpo and 10 for pets; 500,000 steps on images, and 600 for mpc."""
    num_envs: int | None = None
    """Environments stepped side by side: 1; 16 for MinAtar and 4 for Atari. On an accelerator, sac
    and dqn take up to 16 times as many."""
    random_steps: int | None = None
    """How many of the first steps take random actions: 1,000, or one episode for pets and mbpo, and
    at most a quarter of `steps`. dicl-sac rounds them to whole episodes. For mpc, a third of
    `steps`."""
    buffer_size: int | None = None
    """Transitions in the replay buffer; by default all of them, up to a million, or 100,000 for
    Atari."""


@dataclass(frozen=True, kw_only=True)
class InitSettings:
    """Where an agent's weights start."""

    init: Init = None
    """A run folder to start from. pets, mbpo and offline take its model, and an agent takes its
    policy if that is of the agent's own kind. These networks keep their stored sizes."""


@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    """The networks of an agent."""

    hidden: tuple[int, ...] = ()
    """The sizes of the agent's hidden layers: 64 64 for up to 8 observations, and else 256 256.
    After the convolutions, 128 for MinAtar and 512 for Atari."""
    layer_norm: Literal["on", "off"] = "on"
    """Whether the critics use layer normalisation."""
    batch_size: int | None = None
    """Transitions in each update of the agent: 128; 64 for MinAtar and 32 for Atari. On an
    accelerator, four times as many."""
    learning_rate: float | None = None
    """The agent's learning rate in Adam: 0.001; 0.0005 for dqn on vectors, and 0.0001 for Atari."""
    discount: float | None = None
    """The discount factor: 0.99, or 0.995 for dqn on vectors."""
    target_rate: float | None = None
    """How far the target networks move at each update: 0.01, and 0.03 for offline. For dqn 0.05, or
    0.02 on images."""


@dataclass(frozen=True, kw_only=True)
class UpdateSettings:
    """When an agent learns."""

    updates: float | None = None
    """Updates of the agent for each step of the task: 1, or 10 for mbpo; 1/8 for MinAtar and 1/4
    for Atari."""
    update_every: int | None = None
    """Steps of the task between two rounds of updates: 1, or a whole episode for dicl-sac. It
    leaves their total unchanged."""


@dataclass(frozen=True, kw_only=True)
class AugmentationSettings:
    """Random changes to the observations that an agent learns from."""

    harmonic: bool = False
    """Harmonic learning: remove a random frequency from each observation that the agent learns
    from."""
    mask: Literal["corners", "band"] = "corners"
    """Which Fourier coefficients of an image count as one frequency: corners follows Algorithm 2 of
    the paper Stable Basis Deep Neural Policy Training, and band follows its text."""
    shift: bool = False
    """Move each image by a few random pixels."""


@dataclass(frozen=True, kw_only=True)
class ModelSettings(InitSettings):
    """The ensemble, as in fit."""

    network: str = "auto"
    """The architecture of each member: mlp, gru, a registered name, or MODULE:NAME of your own.
    auto is mlp."""
    members: int = 4
    """Networks in the ensemble."""
    model_hidden: tuple[int, ...] = ()
    """The sizes of an mlp's hidden layers: 64 64 for up to 8 observations, and else 200 200."""
    activation: Literal["auto", "silu", "gated"] = "auto"
    """gated units multiply their inputs, which suits mechanical systems with little noise. auto
    picks them for up to 8 observations and a loss of up to 4 steps. offline chooses on validation
    data."""
    history: int | None = None
    """Observations that the state is estimated from: 1, or 8 under `noise`. offline chooses on
    validation data."""
    loss_horizon: int | None = None
    """Steps that the loss rolls out: 1, or 8 under `noise` and for a network with a history of
    its own. offline chooses on validation data."""
    beta: float | None = None
    """The weight of each step of the loss, relative to the step before. By default 1: all alike."""
    weights: tuple[float, ...] = ()
    """A weight for each step of the loss, in place of `beta` and `loss_horizon`."""
    loss: Literal["mse", "nll"] = "mse"
    """mse trains deterministic networks on the squared error, and nll Gaussian ones on the
    likelihood."""
    rollout: Literal["mean", "sampled"] = "mean"
    """Whether a Gaussian network's rollout continues from its mean or from a sample."""
    model_steps: int | None = None
    """Gradient steps each time the model is fitted: 300, or for offline as in fit."""
    model_batch_size: int | None = None
    """Windows in the model's batch: as many as hold 256 transitions, and four times that on an
    accelerator. For offline as in fit."""
    model_learning_rate: float | None = None
    """The model's peak learning rate: 0.005, or for offline as in fit."""
    weight_decay: float = 1e-2
    """The model's weight decay."""


@dataclass(frozen=True, kw_only=True)
class RefitSettings(ModelSettings):
    """An ensemble that keeps learning."""

    refit_every: int | None = None
    """Steps between two fits of the model; by default a quarter of an episode."""


@dataclass(frozen=True, kw_only=True)
class BranchSettings:
    """The rollouts in a model that an agent learns from."""

    branch_length: int | None = None
    """Steps in each rollout of the model. By default half a second, kept within 10 to 50 steps, and
    four times that for offline. For more than 8 observations, 5."""
    branches: int = 64
    """How many such rollouts start at a time, from real states."""


@dataclass(frozen=True, kw_only=True)
class SacSettings(InitSettings, UpdateSettings, AgentSettings, OnlineSettings):
    """Soft actor-critic: model-free, for continuous actions and a fast simulator."""

    critic: Literal["auto", "plain", "residual"] = "auto"
    """Residual critics have a normalised block for each of `hidden` after the first, and all the
    networks then standardise their observations with running statistics. auto picks them for sac
    with more than 8 observations, unless `layer_norm` is off."""
    temperature: float = 1.0
    """The initial weight of the entropy bonus, which is then learned."""


@dataclass(frozen=True, kw_only=True)
class DqnSettings(
    InitSettings, AugmentationSettings, UpdateSettings, AgentSettings, OnlineSettings
):
    """Double DQN: model-free, for discrete actions."""

    epsilon: float = 0.05
    """The share of random actions, once it has fallen from 1 over the first fifth of training."""


@dataclass(frozen=True, kw_only=True)
class PpoSettings(InitSettings):
    """Proximal policy optimisation: model-free, for any actions and a very fast simulator."""

    steps: int | None = None
    """Steps of the task, summed over all environments: 1,000,000, or 200,000 for a task that runs
    outside JAX, such as gym:ID."""
    num_envs: int | None = None
    """Environments stepped side by side: 128, or 16 for a task outside JAX. An accelerator takes up
    to 8,192, if that leaves 100 iterations."""
    rollout_steps: int | None = None
    """Steps of each environment in an iteration: 32, or 64 for a task outside JAX."""
    epochs: int = 4
    """Passes over an iteration's steps."""
    minibatches: int = 8
    """Updates in each pass."""
    hidden: tuple[int, ...] = ()
    """The sizes of the hidden layers: 64 64 for up to 8 observations, and else 128 128."""
    learning_rate: float = 1e-3
    """The initial learning rate in Adam. It decays linearly."""
    discount: float = 0.99
    """The discount factor."""
    gae_lambda: float = 0.95
    """λ of generalised advantage estimation: 0 relies on the critic, and 1 on the later rewards."""
    clip: float = 0.2
    """The objective clips the ratio of new to old action probabilities at 1 plus or minus this."""
    entropy_bonus: float = 0.0
    """The weight of the policy's entropy."""
    model: str | None = None
    """A run folder of fit. The policy then learns in that model, from the task's starts, and only
    its scores use the task's simulator."""


@dataclass(frozen=True, kw_only=True)
class TdmpcSettings(InitSettings, UpdateSettings, OnlineSettings):
    """TD-MPC2: plan in a latent model with a learned value. The first choice for hard tasks."""

    size: Literal["auto", "small", "paper"] = "auto"
    """The set of defaults for the flags below: small, or the paper's. auto is small on a CPU, and
    paper on an accelerator."""
    hidden: tuple[int, ...] = ()
    """The sizes of the hidden layers of all but the encoder: 128 128, or the paper's 512 512."""
    latent: int | None = None
    """The size of the latent state, a multiple of 8: 64, or the paper's 512."""
    critics: int | None = None
    """The number of critics: 2, or the paper's 5."""
    members: int = 1
    """Networks in the ensemble of latent dynamics. Each learns from its own share of a batch."""
    penalty: float = 0.0
    """Subtract this many standard deviations of the members' returns from a plan's score."""
    history: int | None = None
    """Observations that the latent state is made from: 1, or 4 under `noise`."""
    horizon: int = 3
    """Steps in a plan, and in the loss."""
    beta: float = 0.5
    """The weight of each step of the loss, relative to the step before."""
    candidates: int | None = None
    """Plans in each round of MPPI: 128, or the paper's 512."""
    rounds: int | None = None
    """Rounds of MPPI for each action: 3, or the paper's 6."""
    batch_size: int | None = None
    """Windows in each update: 128, or the paper's 256."""
    learning_rate: float | None = None
    """The learning rate in Adam: 0.001, or the paper's 0.0003."""
    discount: float | None = None
    """The discount factor. By default 1 - 5 / an episode's steps, kept within 0.95 to 0.995."""
    td_lambda: float = 0.8
    """λ of the value targets: 0 relies on the critics after one step, and 1 on all the window's
    rewards."""
    target_rate: float = 0.05
    """How far the target critics move at each update."""
    policy: Literal["planner", "prior"] = "planner"
    """Whether the saved policy plans, or acts by its policy network (the prior) alone, which is far
    quicker. Training always plans."""


@dataclass(frozen=True, kw_only=True)
class PlannerSettings:
    """The search for each action."""

    planner: Literal["cem", "mppi", "random-shooting"] = "cem"
    """The optimiser of the action sequence."""
    horizon: int | None = None
    """Steps in a plan. By default one second, kept within 20 to 100 steps."""
    candidates: int = 128
    """Plans in each round."""
    rounds: int = 3
    """Rounds of search for each action. Random shooting draws them all at once."""
    elites: float = 0.1
    """The share of best candidates that CEM refits its distribution to."""


@dataclass(frozen=True, kw_only=True)
class PetsSettings(PlannerSettings, RefitSettings, OnlineSettings):
    """PETS: plan in a learned ensemble. It needs few steps, if the goal is within the horizon."""

    particles: int | None = None
    """Rollouts of each plan; by default one for each member."""


@dataclass(frozen=True, kw_only=True)
class MpcSettings(DiclSettings, PlannerSettings, OnlineSettings):
    """Plan in any world model that takes actions. It needs the fewest steps, and no gradients."""

    model: str = "kernel"
    """linear, kernel, hybrid:ID, tsfm:ID of a family that takes covariates, dicl-sa:ID, a
    registered name, MODULE:NAME of your own, or a run folder of fit. ID is a name on Hugging Face,
    or a folder."""
    context: int | None = None
    """How many of the latest steps the model reads; by default all, up to 1,000."""
    refit_every: int = 50
    """Steps of training between two fits to the context."""


@dataclass(frozen=True, kw_only=True)
class MbpoSettings(BranchSettings, RefitSettings, SacSettings):
    """MBPO: SAC on short rollouts of a learned ensemble. It needs few steps, and no planning."""

    real_share: float = 0.05
    """The share of real transitions in each batch. The rest come from the model."""


@dataclass(frozen=True, kw_only=True)
class DiclSacSettings(DiclSettings, SacSettings):
    """SAC with extra transitions from a language model."""

    model: str = "vicl:openai-community/gpt2"
    """vicl:ID, dicl-s:ID or dicl-sa:ID, where ID is a language model on Hugging Face or in a
    folder; or real, a baseline that uses the true next state."""
    alpha: float = 0.05
    """Each batch grows by this share of synthetic transitions."""
    context: int | None = None
    """Steps in each prompt, and between two prompts: an episode, or at most 500."""
    rollout: Literal["sampled", "mean", "mode"] = "mode"
    """Whether a synthetic transition takes a sample, the mean or the mode of the language model's
    prediction."""


@dataclass(frozen=True, kw_only=True)
class OfflineSettings(BranchSettings, ModelSettings, AgentSettings):
    """Learn from recordings alone: fit a model, train SAC in it, and act by guided MPC."""

    steps: int | None = None
    """Updates of SAC in the model (50,000)."""
    episodes: int | None = None
    """How many recorded episodes to use; by default all."""
    data_seed: int = 0
    """The seed of splitting the recordings."""
    temperature: float = 1.0
    """The initial weight of the entropy bonus, which is then learned."""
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
