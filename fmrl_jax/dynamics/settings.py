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
    """Steps to predict: 100, or fewer if the episodes are short."""

    network: Network = "auto"
    """The members' architecture: mlp, gru, state-space, context, or MODULE:NAME for a
    DynamicsNetwork or flax module of your own. auto chooses between mlp and, on a machine's log,
    state-space, and takes context for a randomised task. Only mlp has `history`, `hidden`,
    `activation`, `loss`, `rollout` and `precision`."""
    order: int | None = None
    """The latent variables of state-space. By default chosen on validation data."""
    feedthrough: bool = False
    """A row's action already shows in that row's observation. auto and state-space assume so by
    themselves where the data says it."""
    no_feedthrough: bool = False
    """Never assume that."""
    integrators: Columns = ()
    """Observations that add up a rate and that nothing depends on, such as a free position."""
    bounds: Bounds = ()
    """Values that an observation never passes, such as level=0,10. Either end may be left empty."""
    history: int | None = None
    """Observations that the starting state is estimated from; 1 starts from the last one as it is.
    By default chosen on validation data."""
    loss_horizon: int | None = None
    """Steps that the loss rolls out. By default chosen on validation data."""
    beta: float | None = None
    """Each step of the loss weighs this much of the one before (1)."""
    weights: tuple[float, ...] = ()
    """A weight for each step of the loss, in place of `beta` and `loss_horizon`."""
    loss: Literal["mse", "nll", "identity", "heuristic", "implicit"] = "mse"
    """Deterministic networks and the squared error, or Gaussian ones and the likelihood. The other
    three train Gaussian ones by policy gradient, on the rewards of fmrl reward."""
    entropy: float = 1.0
    """λ, the weight of the entropy in policy gradient."""
    rollout: Literal["mean", "sampled"] = "mean"
    """What a Gaussian network's rollout feeds back."""
    members: int = 4
    """Networks in the ensemble."""
    hidden: tuple[int, ...] = (64, 64)
    """The sizes of their hidden layers."""
    activation: Literal["auto", "silu", "gated"] = "auto"
    """Gated units multiply, which suits clean mechanics. For a loss of up to 4 steps, auto chooses
    on validation data; past that it is silu."""
    steps: int | None = None
    """Steps of the optimiser for each candidate. By default 1,000 to 6,000 of Muon, growing with
    the data; twice as many of AdamW; 80 of Gauss-Newton; 4,000 on a stream; and 400
    to adapt a pretrained model."""
    optimiser: Literal["auto", "muon", "adamw", "gauss-newton"] = "auto"
    """auto is Gauss-Newton for state-space, and otherwise Muon. Gauss-Newton takes networks of up
    to 2,000 weights."""
    selection: Literal["auto", "race", "full"] = "auto"
    """In a race, which auto is, a candidate stops once it is clearly behind. full trains them all
    to the end."""
    refit: bool = False
    """Train the winner again on all the rows, those of validation too."""
    batch_size: int | None = None
    """Windows in a batch; by default as many as hold 1,024 transitions, or on an
    accelerator 4,096."""
    learning_rate: float = 1e-2
    """The peak rate of Muon or AdamW."""
    weight_decay: float = 1e-2
    """Their decay, or the strength of Gauss-Newton's prior."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of the factors in training's matrix products. bfloat16 is faster for wide networks, where
    the hardware has it. The model is float32 either way."""
    folds: int | None = None
    """Choose among candidates by cross-validation with this many folds, and report its scores."""
    data_seed: int = 0
    """The seed of collecting and splitting, which all runs share."""
