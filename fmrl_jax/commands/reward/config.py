"""What ``fmrl reward`` and ``fmrl finetune`` take. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Names, Out, SweepConfig


@dataclass(frozen=True)
class RewardConfig(SweepConfig):
    """Learn a reward from a table of right answers, and train on it by policy gradient."""

    file: Annotated[Positional[Path | None], arg(metavar="FILE")] = None
    """A CSV or Parquet file with one example in each row."""
    _: KW_ONLY
    target: Names = ()
    """The columns to predict: numbers, or one column of classes."""
    drop: Names = ()
    """Columns that are no input. All others are."""
    problem: Literal["auto", "regression", "classification"] = "auto"
    """Auto takes one target of text, or of up to 20 whole numbers, for classes."""
    split: Annotated[tuple[float, float, float], arg(metavar="TRAIN VALIDATION TEST")] = (
        0.7,
        0.1,
        0.2,
    )
    """The three parts, drawn at random, as rows or as shares."""
    data_seed: int = 0
    """The seed of the split, which all runs share."""

    method: Literal["nll", "mse", "identity", "heuristic", "implicit"] = "heuristic"
    """Likelihood; squared error; or policy gradient on the plain distance, on the reward of an
    estimated covariance, or on one learned by implicit differentiation."""
    covariance: Literal["auto", "isotropic", "diagonal", "full"] = "auto"
    """The form of the reward's matrix. Auto is full for numbers, and isotropic for classes."""
    entropy: float = 1.0
    """λ, the weight of the policy's entropy."""
    spread: Literal["auto", "residuals", "targets"] = "auto"
    """Whose covariance the heuristic takes. Auto is the residuals of maximum likelihood for
    numbers, and the targets for classes."""
    estimator: Literal["exact", "reparameterised", "reinforce"] = "exact"
    """How the policy gradient is found."""
    architecture: Literal["network", "linear"] = "network"
    """What maps a row to its prediction."""
    hidden: tuple[int, ...] = (128, 128)
    """The network's hidden layers."""
    steps: int = 4000
    """Gradient steps, for the method and for its baseline."""
    batch_size: int = 256
    """Rows in a batch."""
    learning_rate: float = 1e-2
    """AdamW's peak rate."""
    weight_decay: float = 0.1
    """AdamW's decay."""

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
