"""A language model as a forecaster of series, from inside compiled code."""

import functools
import os
from typing import TYPE_CHECKING, Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from fmrl_jax.backend.batching import on_host
from fmrl_jax.bridge import call_host
from fmrl_jax.errors import InputError
from fmrl_jax.extras import located, require_extra
from fmrl_jax.interfaces import Forecast
from fmrl_jax.pretrained.loaded import load_once
from fmrl_jax.pretrained.numerals import Ruler
from fmrl_jax.pretrained.sampling import Measurements, Rollout, continue_series, next_distributions
from fmrl_jax.pytrees import Node
from fmrl_jax.transforms.scaling import Scaler

if TYPE_CHECKING:
    from fmrl_jax.pretrained.causal_model import CausalModel


@load_once
def _load(name: str, digits: int) -> "CausalModel":
    require_extra("pretrained", "Language models")
    from fmrl_jax.pretrained.causal_model import CausalModel

    return CausalModel(name, digits)


class Binned(Node):
    """Distributions over evenly spaced values.

    Attributes:
        values: The centres of the bins, ``[bins]``.
        probabilities: One distribution in each row, ``[rows, bins]``. A row of NaN has NaN for
            its mean, its mode and its draws.
    """

    values: Float[ArrayLike, " bins"]
    probabilities: Float[ArrayLike, "rows bins"]

    def mean(self) -> Float[Array, " rows"]:
        """The expected value of each distribution.

        Returns:
            ``[rows]``.
        """
        values: Any = self.values
        return values[0] + ((values - values[0]) * self.probabilities).sum(axis=-1)

    def mode(self) -> Float[Array, " rows"]:
        """The centre of each distribution's likeliest bin.

        Returns:
            ``[rows]``.
        """
        values: Any = self.values
        places = jnp.argmax(self.probabilities, axis=-1)
        return self._or_nan((values if on_host(places) else jnp.asarray(values))[places])

    def sample(self, key: PRNGKeyArray, num_samples: int = 32) -> Float[Array, "samples rows"]:
        """Draw from each distribution, evenly within a bin.

        Args:
            key: For the draws.
            num_samples: How many from each.

        Returns:
            ``[num_samples, rows]``.
        """
        values: Any = self.values
        bin_key, place_key = jax.random.split(key)
        shape = (num_samples, *jnp.shape(self.probabilities)[:-1])
        bins = jax.random.categorical(bin_key, jnp.log(self.probabilities), shape=shape)
        places: Any = bins + jax.random.uniform(place_key, shape) - 0.5
        if isinstance(values, np.ndarray) and on_host(places):
            places = np.asarray(places, values.dtype)
        return self._or_nan(values[0] + (values[-1] - values[0]) / (len(values) - 1) * places)

    def _or_nan(self, found: Any) -> Array:
        """An argmax over NaN would pass for the first bin."""
        xp: Any = np if isinstance(found, np.ndarray | np.generic) else jnp
        return xp.where(xp.isnan(self.probabilities).any(axis=-1), xp.nan, found)


class LanguageModel(Node):
    """A causal Hugging Face model that reads a series as numbers (Benechehab 2026, Algorithm 15).

    The weights load on first use, once for the process, and stay on the host or on torch's
    accelerator. Calls pass through ``jit``, ``vmap`` and ``scan``. There is no gradient.
    """

    name: str | os.PathLike[str] = struct.field(pytree_node=False)
    """A name on Hugging Face, or a folder."""
    digits: int = struct.field(pytree_node=False, default=2)
    """Two digits give 90 bins. Three need a tokenizer that spells them in one token or two."""
    rollout: Rollout = struct.field(pytree_node=False, default="sampled")
    """What each step feeds back. The mean and the mode make one path, which is much faster, and
    whose samples hold only each step's own uncertainty."""

    def check(self, context: int, horizon: int = 1) -> None:
        """Load the model, and refuse sizes that it cannot hold.

        Args:
            context: The rows of a series.
            horizon: The steps to predict after them.
        """
        host = self._host()
        needed, most = host.numerals.length(context + horizon - 1), host.positions
        # A number's stem is read too, after the last whole value.
        needed += bool(len(host.numerals.stems))
        if most is not None and needed > most:
            room = context + horizon + (most - needed) // host.numerals.spellings.shape[1]
            raise InputError(
                f"A context of {context:,} and a horizon of {horizon:,} take {needed:,} tokens, "
                f"and {self.name} holds {most:,}. Keep their sum to {room:,} or less."
            )

    def require_finite(self) -> None:
        """Load the model, and refuse it if its logits on a trial prompt are not finite."""
        if not self._host().finite:
            raise InputError(f"{self.name} gives logits that are not finite. Choose another model.")

    def prompt(self, series: Float[ArrayLike, " rows"]) -> str:
        """Spell a series as the model reads it.

        Args:
            series: ``[rows]``.

        Returns:
            The text of the prompt.
        """
        numerals, values = self._host().numerals, np.asarray(series, np.float64)
        numbers = numerals.least + Ruler.fit(values, numerals.bins).nearest(values)
        return "".join(f"{numerals.separator}{number}" for number in numbers)

    def next_values(self, series: Float[ArrayLike, " rows"]) -> Binned:
        """Predict, in one pass, the value that follows each row.

        The bins are set by the whole series, so only the last row's is a forecast that has seen
        nothing of its future.

        Args:
            series: ``[rows]``. Float64 gives float64 values.

        Returns:
            A distribution for each row. Logits that are not finite make NaN of them.
        """
        series = np.asarray(series) if on_host(series) else jnp.asarray(series)
        if series.ndim != 1 or not len(series):
            raise InputError(
                f"`series` has shape {series.shape}. Give one column of a row or more."
            )
        if on_host(series) and not (finite := np.isfinite(series)).all():
            raise InputError(f"Row {finite.argmin()} of series is not finite. Start after it.")
        self.check(len(series))
        host, scaler = self._host(), Scaler.fit(series)
        numerals, standard = host.numerals, scaler.transform(series)
        length = numerals.length(len(series))

        def run(batch: np.ndarray) -> np.ndarray:
            bins = Ruler.fit(batch.astype(np.float64), numerals.bins).nearest(batch)
            try:
                with host.in_use():
                    decoder = host.read(numerals.spell(bins), length + 1)
                    return next_distributions(decoder, numerals, len(series))
            except FloatingPointError:
                return np.full((*batch.shape, numerals.bins), np.nan)

        result = jax.ShapeDtypeStruct((len(series), numerals.bins), np.float32)
        chunk, _ = host.capacity(1, length, length + 1, 1)
        values = Ruler.fit(standard, numerals.bins).value(np.arange(numerals.bins))
        return Binned(scaler.inverse(values), call_host(run, result, standard, chunk=chunk))

    def continue_series(
        self,
        key: PRNGKeyArray,
        series: Float[Array, "rows series"],
        *,
        horizon: int,
        num_samples: int = 32,
        measurements: tuple[Array, Array] | None = None,
    ) -> Forecast:
        """Continue each column on its own, in float32. This is ``incontext.Forecaster``.

        Args:
            key: For the samples.
            series: ``[rows, series]``.
            horizon: How many steps to predict.
            num_samples: How many paths to draw.
            measurements: ``(matrix, values)``, if the future is partly known: ``values[t]`` is
                ``matrix @ series[t]`` at step t of the horizon, plus standard normal noise.

        Returns:
            The mean path, ``[horizon, series]``, and the sample paths. Logits that are not finite
            make NaN of them, and of the forecasts that are batched with them.
        """
        rows, columns = series.shape
        self.check(rows, horizon)
        host, (path_key, noise_key) = self._host(), jax.random.split(key)
        prompt, longest = (host.numerals.length(count) for count in (rows, rows + horizon))
        # Series that nothing ties together are separate examples, which can go in separate chunks.
        group = 1 if measurements is None else columns
        paths = num_samples if self.rollout == "sampled" else 1
        chunk, most_paths = host.capacity(group, prompt, longest, paths)
        known = None
        if measurements is not None:
            draws = jax.random.normal(noise_key, (num_samples, *measurements[1].shape))
            known = Measurements(*measurements, draws)

        def run(*batch: Any) -> tuple[np.ndarray, np.ndarray]:
            read = functools.partial(host.read, longest=longest)
            try:
                with host.in_use():
                    return continue_series(
                        read, host.numerals, *batch, rollout=self.rollout, most_paths=most_paths
                    )
            except FloatingPointError:
                lost = np.full_like(batch[1], np.nan)
                return lost[:, :, 0], lost

        def call(context: Array, uniforms: Array) -> tuple[Array, Array]:
            result = uniforms[:, 0], uniforms
            return call_host(run, result, context, uniforms, known, chunk=chunk)

        uniforms = jax.random.uniform(path_key, (columns // group, group, num_samples, horizon))
        mean, samples = jax.vmap(call)(series.T.reshape(-1, group, rows), uniforms)
        samples = samples.reshape(columns, num_samples, horizon).transpose(1, 2, 0)
        return Forecast(mean=mean.reshape(columns, horizon).T, samples=samples)

    def _host(self) -> "CausalModel":
        if self.digits not in (1, 2, 3):
            raise InputError(f"`digits` is {self.digits}. Choose 1, 2 or 3.")
        if self.rollout not in get_args(Rollout):
            raise InputError(f"`rollout` is {self.rollout!r}. Choose sampled, mean or mode.")
        return _load(located(self.name), self.digits)
