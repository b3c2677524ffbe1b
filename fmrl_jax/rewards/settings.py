"""The settings of ``fit_table_model`` and ``fmrl reward``. Nothing here imports JAX."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

BATCH_SIZE = 256
HPARAMS = ("entropy", "learning_rate", "weight_decay")
"""The settings that are traced, so that one compiled program sweeps them."""
Form: TypeAlias = Literal["isotropic", "diagonal", "full"]
Estimator: TypeAlias = Literal["exact", "reparameterised", "reinforce"]
Method: TypeAlias = Literal["nll", "mse", "identity", "heuristic", "implicit"]


@dataclass(frozen=True, kw_only=True)
class RewardSettings:
    """The keywords of ``fit_table_model``, which are also flags of ``fmrl reward``."""

    target: tuple[str, ...] = ()
    """The columns to predict: numbers, or one column of classes."""
    drop: tuple[str, ...] = ()
    """Columns to ignore. All others but the targets are inputs."""
    problem: Literal["auto", "regression", "classification"] = "auto"
    """auto is classification for a single target of text or of up to 20 distinct whole numbers, and
    otherwise regression."""
    split: tuple[float, float, float] = (0.7, 0.1, 0.2)
    """The training, validation and test parts, drawn at random, as rows or as shares."""
    data_seed: int = 0
    """The seed of the split, which all runs share."""
    method: Method = "heuristic"
    """nll is maximum likelihood, and mse the squared error. The others are policy gradient, on a
    reward that is the plain squared distance (identity), is weighted by an estimated covariance
    (heuristic), or is learned by implicit differentiation (implicit)."""
    covariance: Literal["auto", Form] = "auto"
    """The form of the reward's matrix. auto is full for numbers, and isotropic for classes."""
    entropy: float = 1.0
    """λ, the weight of the policy's entropy."""
    spread: Literal["auto", "residuals", "targets"] = "auto"
    """What the heuristic takes the covariance of. auto is the residuals of maximum likelihood for
    numbers, and the targets for classes."""
    estimator: Estimator = "exact"
    """How the policy gradient is estimated."""
    architecture: Literal["network", "linear"] = "network"
    """The model that predicts a row's targets."""
    hidden: tuple[int, ...] = (128, 128)
    """The sizes of the network's hidden layers."""
    steps: int = 4000
    """Gradient steps, for the method and for its maximum-likelihood baseline."""
    batch_size: int | None = None
    """Rows in a batch: 256, or up to four times that on an accelerator."""
    learning_rate: float = 1e-2
    """The peak learning rate in AdamW."""
    weight_decay: float = 0.1
    """The weight decay in AdamW."""
    seed: int = 0
    """The first seed of training."""

    @property
    def hparams(self) -> dict[str, float]:
        """The rates and weights among these, as a run takes them."""
        return {name: float(getattr(self, name)) for name in HPARAMS}
