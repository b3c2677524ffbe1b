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
    """Rows shown to the model: 512. A short series is padded in front."""
    split: tuple[float, float, float] = (0.7, 0.1, 0.2)
    """The training, validation and test parts, in order of time, as rows or as shares."""
    adapter: Literal["auto", Kind] = "auto"
    """The transform around the model that mixes the series. auto tries several, and keeps identity
    unless another clearly gains on validation rows. closed-form needs a linear model."""
    budget: float = 240.0
    """Seconds that auto may spend on adapters, for each run. The runs pool their time, and no
    adapter starts that would likely overrun it."""
    head: Literal["auto", "frozen", "before", "with", "after"] = "auto"
    """When the model's last layer is tuned: never (frozen), or before, with or after the adapter.
    auto is frozen for a named adapter, and otherwise tries before as well."""
    training: Literal["supervised", "reconstruction", "both"] = "supervised"
    """Train the adapter on the forecast's error (supervised), on reconstructing its input, or on
    reconstruction and then the forecast (both)."""
    halves: Literal["both", "encoder", "decoder"] = "both"
    """Which half of the adapter is trained. The other keeps its initial weights."""
    components: int | None = None
    """Latent channels; by default as many as there are series."""
    revin: Literal["on", "off"] = "on"
    """Reversible instance normalisation: standardise each context by its own statistics before the
    adapter."""
    pca: bool = False
    """Rotate the rows onto their principal axes before the adapter."""
    hidden: tuple[int, ...] = (64, 64)
    """The sizes of the hidden layers in the adapters deep, vae and flow."""
    dropout: float = 0.1
    """The share of latent values that the dropout adapter drops."""
    kl_weight: float = 0.05
    """A VAE's β: the weight of its KL divergence from the prior."""
    sigma: float = 1.0
    """The standard deviation of the likelihood, in standard deviations of the training rows."""
    learn_sigma: bool = False
    """A VAE learns that standard deviation for each series, starting from `sigma`."""
    calibration: Literal["by-step", "none"] = "by-step"
    """Where samples and intervals come from: by-step takes the validation errors at each step, and
    none the adapter's own noise."""
    steps: int = 120
    """Gradient steps in each stage of training."""
    batch_size: int | None = None
    """Windows in a batch: 16, or up to four times that on an accelerator."""
    learning_rate: float = 1e-2
    """The peak learning rate in Adam."""
    seed: int = 0
    """The first seed of training."""

    @property
    def hparams(self) -> dict[str, float]:
        """The rates and weights among these, as a run takes them."""
        return {name: float(getattr(self, name)) for name in HPARAMS}
