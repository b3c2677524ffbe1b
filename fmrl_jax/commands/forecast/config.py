"""What ``fmrl forecast`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Name, Names, Out, SweepConfig


@dataclass(frozen=True)
class ForecastConfig(SweepConfig):
    """Forecast related series with a pretrained model, and an adapter if one helps."""

    file: Annotated[Positional[Path | None], arg(metavar="FILE")] = None
    """A CSV or Parquet file with one row for each time and one column for each series."""
    _: KW_ONLY
    horizon: int | None = None
    """Steps to predict: 96, or fewer if the file is short."""
    context: int | None = None
    """Rows shown to the model: 512, or fewer if the file is short or has gaps."""
    split: Annotated[tuple[float, float, float], arg(metavar="TRAIN VALIDATION TEST")] = (
        0.7,
        0.1,
        0.2,
    )
    """The three parts, in order of time, as rows or as shares."""
    level: float = 0.9
    """The share of outcomes that the interval in forecast.csv holds."""
    observations: Names = ()
    """The columns to predict; by default all numeric ones but the clock."""
    time: Name = None
    """The clock; by default a column named like one, or the first with dates."""
    missing: tuple[float, ...] = ()
    """Values that stand for a missing one, such as -9999."""
    gaps: Literal["cut", "ignore"] = "cut"
    """Whether a gap in the clock ends a window, or is ignored, as between trading days."""

    model: Annotated[str, arg(metavar="ID")] = "ibm-granite/granite-timeseries-ttm-r2"
    """A TTM, Chronos, TimesFM, MOMENT or Moirai model on Hugging Face or in a folder; linear, which
    is fitted to the file; or MODULE:NAME, a JAX function from one series to its next steps."""
    adapter: Literal[
        "auto", "identity", "pca", "linear", "dropout", "linear-vae", "vae", "deep", "flow",
        "closed-form",
    ] = "auto"  # fmt: skip
    """Auto tries one after another, and leaves the identity only for a clear gain on validation
    rows. closed-form needs a linear model."""
    budget: Annotated[float, arg(metavar="SECONDS")] = 240.0
    """Seconds for each run. Auto starts no candidate that would likely end past their sum."""
    head: Literal["auto", "frozen", "before", "with", "after"] = "auto"
    """When the model's last layer is tuned: never, or before, with or after the adapter. Auto is
    frozen beside a named adapter, and otherwise tries before as well."""
    training: Literal["supervised", "reconstruction", "both"] = "supervised"
    """The adapter learns to forecast, or to give its input back, or does that first."""
    halves: Literal["both", "encoder", "decoder"] = "both"
    """Which of the adapter's halves learn. The other stays as it starts."""
    components: int | None = None
    """Latent channels; by default as many as there are series."""
    revin: Literal["on", "off"] = "on"
    """Whether each context is standardised by itself before the adapter."""
    pca: bool = False
    """Turn the rows onto their principal axes before the adapter."""
    hidden: tuple[int, ...] = (64, 64)
    """The hidden layers of deep, vae and flow."""
    dropout: float = 0.1
    """The share of latent values that the dropout adapter drops."""
    kl_weight: float = 0.05
    """A VAE's β: the weight of its divergence from the prior."""
    sigma: float = 1.0
    """The deviation of the likelihood, in deviations of the training rows."""
    learn_sigma: bool = False
    """A VAE learns one for each series, starting from --sigma."""
    calibration: Literal["by-step", "none"] = "by-step"
    """Samples from the validation errors at each step, or from the adapter's own noise."""
    steps: int = 120
    """Gradient steps in each stage of training."""
    batch_size: int = 16
    """Windows in a batch."""
    learning_rate: float = 1e-2
    """Adam's peak rate."""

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
