"""The architectures of an ensemble's members: one file for each ``DynamicsNetwork``."""

from typing import TYPE_CHECKING

from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.dynamics.networks.lookup import check_network, make_network, network_fingerprint

__all__ = ["check_network", "make_network", "network_fingerprint"]
__getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, "lookup"))
