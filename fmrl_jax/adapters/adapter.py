"""An encoder of each row's channels and its decoder (Benechehab 2026, section 5.4)."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.adapters.flow import flow_forward, flow_inverse, new_flow
from fmrl_jax.nets.mlp import MLP

Kind: TypeAlias = Literal[
    "identity", "pca", "linear", "dropout", "linear-vae", "vae", "deep", "flow", "closed-form"
]
UNTRAINED = ("identity", "pca", "closed-form")
VARIATIONAL = ("linear-vae", "vae")
FIRST_LOG_STD = -2.0
"""A VAE starts with little noise, and so near the identity."""


@dataclass(frozen=True, kw_only=True)
class Design:
    """The static description of an adapter."""

    kind: Kind = "linear"
    components: int | None = None
    """Latent channels; by default as many as there are series."""
    hidden: tuple[int, ...] = (64, 64)
    """The hidden layers of ``deep``, ``vae`` and ``flow``."""
    revin: bool = True
    """Whether each context is standardised by itself, and its forecast scaled back."""
    pca: bool = False
    """Whether the rows are first turned onto all their principal axes."""

    @property
    def stochastic(self) -> bool:
        return self.kind in ("dropout", *VARIATIONAL)


class Adapter(struct.PyTreeNode):
    """Maps ``[..., channels]`` to ``[..., components]`` and back."""

    design: Design = struct.field(pytree_node=False)
    params: dict[str, Any]
    """Groups that train or rest together: ``encoder``, ``decoder``, ``flow``, ``log_sigma`` of the
    likelihood, and ``head``, which is added to the model's. ``rotation`` and ``dropout`` rest."""

    @classmethod
    def create(
        cls,
        key: PRNGKeyArray,
        design: Design,
        axes: Float[Any, "channels channels"],
        *,
        sigma: Any = 1.0,
        dropout: Any = 0.1,
    ) -> "Adapter":
        """The identity, or with fewer components than channels the projection on the first axes.

        ``axes`` has the rows' principal axes as its rows, by falling variance.
        """
        channels, keys = len(axes), jax.random.split(key, 4)
        size, kind = design.components or channels, design.kind
        params: dict[str, Any] = {"log_sigma": jnp.full(channels, jnp.log(sigma))}
        if kind == "identity":
            return cls(design, params)
        basis = jnp.eye(channels)
        if design.pca:
            params["rotation"] = jnp.asarray(axes)
        elif kind == "pca" or size < channels:
            basis = jnp.asarray(axes)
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

    def encode(self, rows: Array, *, key: PRNGKeyArray | None = None) -> tuple[Array, Array]:
        """The latent rows, drawn if there is a key, and their mean KL divergence from the prior."""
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

    def decode(self, latent: Array) -> Array:
        if self.design.kind == "flow":
            latent = flow_inverse(self.params["flow"], self.design.hidden, latent)
        rows = self._layer("decoder", latent)
        return rows @ self.params["rotation"] if "rotation" in self.params else rows

    def with_head(self, head: Any) -> "Adapter":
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
