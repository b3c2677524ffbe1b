"""The settings of ``fit_dynamics`` and of ``fmrl fit``. Nothing here imports JAX."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from tyro.conf import arg

Columns = Annotated[tuple[str, ...], arg(metavar="COL [COL ...]")]
Bounds = Annotated[tuple[str, ...], arg(metavar="COL=LOW,HIGH [...]")]
if TYPE_CHECKING:
    Network: TypeAlias = object
else:
    Network = str  # A flag is a name. From Python, the setting also takes the network itself.

MLP_ONLY = ("history", "hidden", "activation", "loss", "rollout", "precision")
"""The settings that no other network has."""


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """How an ensemble is chosen and trained. What is left unset depends on the data."""

    horizon: int | None = None
    """Steps ahead that forecasts are scored and calibrated for: 100, or fewer if the episodes are
    short."""

    network: Network = "auto"
    """The members' architecture: mlp, gru, state-space, context, or MODULE:NAME for a
    DynamicsNetwork or flax module of your own. auto chooses between mlp and, on a machine's log,
    state-space, and takes context for a randomised task. Only mlp has `history`, `hidden`,
    `activation`, `loss`, `rollout` and `precision`."""
    order: int | None = None
    """The number of state variables in a state-space network. By default chosen on validation
    data."""
    feedthrough: bool = False
    """A row's action already affects that row's observation. The networks auto and state-space
    assume so unasked where the data shows it."""
    no_feedthrough: bool = False
    """Never assume feedthrough, whatever the data shows."""
    integrators: Columns = ()
    """Observations that integrate a rate and that nothing else depends on, such as a free
    position."""
    bounds: Bounds = ()
    """Hard limits of an observation, such as level=0,10. Either end may be left empty."""
    history: int | None = None
    """How many of the latest observations the starting state is estimated from; 1 starts from the
    last one as it is. By default chosen on validation data."""
    loss_horizon: int | None = None
    """Steps that the training loss rolls the model out for. By default chosen on validation
    data."""
    beta: float | None = None
    """The weight of each step of the loss, relative to the step before. By default 1: all alike."""
    weights: tuple[float, ...] = ()
    """A weight for each step of the loss, in place of `beta` and `loss_horizon`."""
    loss: Literal["mse", "nll", "identity", "heuristic", "implicit"] = "mse"
    """mse trains deterministic networks on the squared error, and nll Gaussian ones on the
    likelihood. The other three train Gaussian ones by policy gradient, on the rewards of fmrl
    reward."""
    entropy: float = 1.0
    """λ, the weight of the entropy in the policy-gradient losses."""
    rollout: Literal["mean", "sampled"] = "mean"
    """Whether a Gaussian network's rollout continues from its mean or from a sample."""
    members: int = 4
    """Networks in the ensemble."""
    hidden: tuple[int, ...] = (64, 64)
    """The sizes of each network's hidden layers."""
    activation: Literal["auto", "silu", "gated"] = "auto"
    """gated units multiply their inputs, which suits mechanical systems with little noise. For a
    loss of up to 4 steps, auto chooses on validation data; past that it is silu."""
    steps: int | None = None
    """Steps of the optimiser for each candidate model. By default 1,000 to 6,000 of Muon, growing
    with the data; twice as many of AdamW; 80 of Gauss-Newton; 4,000 on streamed episodes; and 400
    to fine-tune a pretrained model."""
    optimiser: Literal["auto", "muon", "adamw", "gauss-newton"] = "auto"
    """auto is Gauss-Newton for state-space, AdamW for the policy-gradient losses, and otherwise
    Muon. Gauss-Newton takes networks of up to 2,000 weights."""
    selection: Literal["auto", "race", "full"] = "auto"
    """race stops training a candidate model once it is clearly behind, and full trains them all to
    the end. auto is race."""
    refit: bool = False
    """Train the chosen model again on all the rows, including those split off for validation and
    test."""
    batch_size: int | None = None
    """Windows in a batch; by default as many as hold 1,024 transitions, or on an
    accelerator 4,096."""
    learning_rate: float = 1e-2
    """The peak learning rate of Muon or AdamW."""
    weight_decay: float = 1e-2
    """The weight decay of Muon or AdamW, or the strength of Gauss-Newton's prior."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The precision of matrix products in training. bfloat16 is faster for wide networks, where the
    hardware has it. The model is float32 either way."""
    folds: int | None = None
    """Choose among candidates by cross-validation with this many folds, and report its scores."""
    data_seed: int = 0
    """The seed of collecting and splitting, which all runs share."""
