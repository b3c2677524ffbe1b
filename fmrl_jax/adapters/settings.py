"""The settings of ``fit_forecaster`` and ``fmrl forecast``. Nothing here imports JAX."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

DEFAULT_MODEL = "ibm-granite/granite-timeseries-ttm-r2"
BATCH_SIZE = 16
HPARAMS = ("learning_rate", "dropout", "kl_weight", "sigma")
"""The settings that are traced, so that one compiled program sweeps them."""
Kind: TypeAlias = Literal[
    "identity", "pca", "linear", "dropout", "linear-vae", "vae", "deep", "flow", "closed-form"
]


@dataclass(frozen=True, kw_only=True)
class ForecastSettings:
    """The keywords of ``fit_forecaster``, which are also flags of ``fmrl forecast``."""

    horizon: int | None = None
    """Steps to predict: 96, or fewer if the series is short."""
    context: int | None = None
    """Rows shown to the model: 512, of which a short series has the first filled in."""
    split: tuple[float, float, float] = (0.7, 0.1, 0.2)
    """The training, validation and test parts, in order of time, as rows or as shares."""
    adapter: Literal["auto", Kind] = "auto"
    """Auto tries one after another, and leaves the identity only for a clear gain on validation
    rows. closed-form needs a linear model."""
    budget: float = 240.0
    """Seconds for each run. Auto starts no candidate that would likely end past their sum."""
    head: Literal["auto", "frozen", "before", "with", "after"] = "auto"
    """When the model's last layer is tuned: never, or before, with or after the adapter. Auto is
    frozen for a named adapter, and otherwise tries before as well."""
    training: Literal["supervised", "reconstruction", "both"] = "supervised"
    """The adapter learns to forecast, or to reconstruct its input, or does that first."""
    halves: Literal["both", "encoder", "decoder"] = "both"
    """Which of the adapter's halves learn. The other stays as it starts."""
    components: int | None = None
    """Latent channels; by default as many as there are series."""
    revin: Literal["on", "off"] = "on"
    """Whether each context is standardised by itself before the adapter."""
    pca: bool = False
    """Rotate the rows onto their principal axes before the adapter."""
    hidden: tuple[int, ...] = (64, 64)
    """The hidden layers of deep, vae and flow."""
    dropout: float = 0.1
    """The share of latent values that the dropout adapter drops."""
    kl_weight: float = 0.05
    """A VAE's β: the weight of its divergence from the prior."""
    sigma: float = 1.0
    """The deviation of the likelihood, in deviations of the training rows."""
    learn_sigma: bool = False
    """A VAE learns one for each series, starting from `sigma`."""
    calibration: Literal["by-step", "none"] = "by-step"
    """Samples from the validation errors at each step, or from the adapter's own noise."""
    steps: int = 120
    """Gradient steps in each stage of training."""
    batch_size: int | None = None
    """Windows in a batch: 16, or up to four times that on an accelerator."""
    learning_rate: float = 1e-2
    """Adam's peak rate."""
    seed: int = 0
    """The seed of training. Further runs count on from it."""

    @property
    def hparams(self) -> dict[str, float]:
        """The rates and weights among these, as a run takes them."""
        return {name: float(getattr(self, name)) for name in HPARAMS}
