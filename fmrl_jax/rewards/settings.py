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
    """Columns that are no input. All others are."""
    problem: Literal["auto", "regression", "classification"] = "auto"
    """Auto takes one target of text, or of up to 20 whole numbers, for classes."""
    split: tuple[float, float, float] = (0.7, 0.1, 0.2)
    """The training, validation and test parts, drawn at random, as rows or as shares."""
    data_seed: int = 0
    """The seed of the split, which all runs share."""
    method: Method = "heuristic"
    """Likelihood; squared error; or policy gradient on the plain distance, on the reward of an
    estimated covariance, or on one learned by implicit differentiation."""
    covariance: Literal["auto", Form] = "auto"
    """The form of the reward's matrix. Auto is full for numbers, and isotropic for classes."""
    entropy: float = 1.0
    """λ, the weight of the policy's entropy."""
    spread: Literal["auto", "residuals", "targets"] = "auto"
    """Whose covariance the heuristic takes. Auto is the residuals of maximum likelihood for
    numbers, and the targets for classes."""
    estimator: Estimator = "exact"
    """How the policy gradient is found."""
    architecture: Literal["network", "linear"] = "network"
    """What maps a row to its prediction."""
    hidden: tuple[int, ...] = (128, 128)
    """The network's hidden layers."""
    steps: int = 4000
    """Gradient steps, for the method and for maximum likelihood."""
    batch_size: int | None = None
    """Rows in a batch: 256, or up to four times that on an accelerator."""
    learning_rate: float = 1e-2
    """AdamW's peak rate."""
    weight_decay: float = 0.1
    """AdamW's decay."""
    seed: int = 0
    """The seed of training. Further runs count on from it."""

    @property
    def hparams(self) -> dict[str, float]:
        """The rates and weights among these, as a run takes them."""
        return {name: float(getattr(self, name)) for name in HPARAMS}
