"""An encoder of each row's channels and its decoder (Benechehab 2026, section 5.4)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from fmrl_jax.adapters.flow import flow_forward, flow_inverse, new_flow
from fmrl_jax.adapters.settings import Kind
from fmrl_jax.backend.precision import full_precision
from fmrl_jax.nets.mlp import MLP
from fmrl_jax.pytrees import Node
from fmrl_jax.settings import freeze

UNTRAINED = ("identity", "pca", "closed-form")
VARIATIONAL = ("linear-vae", "vae")
FIRST_LOG_STD = -2.0
"""A VAE starts with little noise, and so near the identity."""


@dataclass(frozen=True, kw_only=True)
class Design:
    """The static description of an adapter."""

    kind: Kind = "linear"
    """What the encoder and the decoder are. ``docs/forecasting.md`` describes each."""
    components: int | None = None
    """Latent channels; by default as many as there are series."""
    hidden: tuple[int, ...] = (64, 64)
    """The hidden layers of ``deep``, ``vae`` and ``flow``."""
    revin: bool = True
    """Whether each context is standardised by itself, and its forecast scaled back."""
    pca: bool = False
    """Whether the rows are first rotated onto all their principal axes."""

    def __post_init__(self) -> None:
        freeze(self)

    @property
    def stochastic(self) -> bool:
        """Whether the encoder draws its latent values."""
        return self.kind in ("dropout", *VARIATIONAL)


class Adapter(Node):
    """Maps ``[..., channels]`` to ``[..., components]`` and back."""

    design: Design = struct.field(pytree_node=False)
    """Its kind and sizes."""
    params: dict[str, PyTree]
    """The weights, in groups that are trained or frozen together: ``encoder``, ``decoder``,
    ``flow``, the likelihood's ``log_sigma``, and ``head``, which is added to the model's head.
    ``rotation`` and ``dropout`` are never trained."""

    @classmethod
    def create(
        cls,
        key: PRNGKeyArray,
        design: Design,
        axes: Float[ArrayLike, "channels channels"],
        *,
        sigma: ArrayLike = 1.0,
        dropout: ArrayLike = 0.1,
    ) -> "Adapter":
        """Make an untrained adapter.

        Args:
            key: For the hidden layers, and for components past the channels.
            design: Its kind and sizes.
            axes: ``[channels, channels]``: the principal axes as rows, by falling variance.
            sigma: The deviation of the likelihood.
            dropout: The share of latent values that the kind ``dropout`` drops.

        Returns:
            The identity or, with fewer components than channels, the projection on the first axes.
        """
        axes = jnp.asarray(axes)
        channels, keys = len(axes), jax.random.split(key, 4)
        size, kind = design.components or channels, design.kind
        params: dict[str, PyTree] = {"log_sigma": jnp.full(channels, jnp.log(sigma))}
        if kind == "identity":
            return cls(design, params)
        basis = jnp.eye(channels)
        if design.pca:
            params["rotation"] = axes
        elif kind == "pca" or size < channels:
            basis = axes
        decoder = jnp.eye(size, channels) @ basis
        # Components past the channels start as mixtures that the decoder ignores.
        spare = jax.random.normal(keys[0], (channels, size)) * (jnp.arange(size) >= channels)
        encoder, bias = decoder.T + spare / channels**0.5, jnp.zeros(size)
        if kind in VARIATIONAL:
            encoder = jnp.pad(encoder, ((0, 0), (0, size)))
            bias = jnp.append(bias, jnp.full(size, FIRST_LOG_STD))
        if kind != "flow" or size != channels:
            params["encoder"] = {"kernel": encoder, "bias": bias}
            params["decoder"] = {"kernel": decoder, "bias": jnp.zeros(channels)}
        if kind in ("deep", "vae"):
            for name, one in (("encoder", keys[1]), ("decoder", keys[2])):
                inputs, outputs = params[name]["kernel"].shape
                network = MLP(design.hidden, outputs, skip=False)
                params[name]["network"] = network.init(one, jnp.zeros(inputs))
        if kind == "flow":
            params["flow"] = new_flow(keys[3], size, design.hidden)
        if kind == "dropout":
            params["dropout"] = jnp.asarray(dropout, float)
        return cls(design, params)

    @full_precision
    def encode(
        self, rows: Float[Array, "*rows channels"], *, key: PRNGKeyArray | None = None
    ) -> tuple[Float[Array, "*rows components"], Float[Array, ""]]:
        """Map rows to their latent values.

        Args:
            rows: ``[..., channels]``.
            key: For a stochastic adapter's draw. Without one, the latent values are their means.

        Returns:
            The latent rows ``[..., components]``, and their mean KL divergence from the prior,
            which is zero but for a VAE.
        """
        if "rotation" in self.params:
            rows = rows @ self.params["rotation"].T
        latent, divergence = self._layer("encoder", rows), jnp.zeros(())
        if self.design.kind == "flow":
            latent = flow_forward(self.params["flow"], self.design.hidden, latent)
        if self.design.kind in VARIATIONAL:
            latent, log_std = jnp.split(latent, 2, axis=-1)
            std = jnp.exp(log_std := jnp.clip(log_std, -10, 3))
            divergence = jnp.mean((latent**2 + std**2 - 1) / 2 - log_std)
            if key is not None:
                latent += std * jax.random.normal(key, latent.shape)
        if self.design.kind == "dropout" and key is not None:
            kept = 1 - self.params["dropout"]
            latent *= jax.random.bernoulli(key, kept, latent.shape) / kept
        return latent, divergence

    @full_precision
    def decode(self, latent: Float[Array, "*rows components"]) -> Float[Array, "*rows channels"]:
        """Map latent rows back.

        Args:
            latent: ``[..., components]``.

        Returns:
            The rows, ``[..., channels]``.
        """
        if self.design.kind == "flow":
            latent = flow_inverse(self.params["flow"], self.design.hidden, latent)
        rows = self._layer("decoder", latent)
        return rows @ self.params["rotation"] if "rotation" in self.params else rows

    def with_head(self, head: Float[ArrayLike, "features horizon"] | None) -> "Adapter":
        """Set the linear map that is added to the model's own head.

        Args:
            head: ``[features, horizon]``, or None to change nothing.

        Returns:
            The adapter with that head.
        """
        return self if head is None else self.replace(params=self.params | {"head": head})

    def _layer(self, name: str, x: Array) -> Array:
        """An affine map. A deep one adds a network, whose output starts at zero."""
        if (layer := self.params.get(name)) is None:
            return x
        found = x @ layer["kernel"] + layer["bias"]
        if "network" in layer:
            network = MLP(self.design.hidden, found.shape[-1], skip=False)
            found += network.of_rows(layer["network"], x)
        return found
