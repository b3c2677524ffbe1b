"""Changes of coordinates, and of observations. All of them pass through ``jit`` and ``vmap``."""

from fmrl_jax.transforms.components import ICA, PCA, Transform
from fmrl_jax.transforms.frequencies import (
    harmonic_basis,
    harmonic_transform,
    random_shift,
    remove_frequency,
    stable_basis_noise,
)
from fmrl_jax.transforms.scaling import Scaler

__all__ = [
    "ICA",
    "PCA",
    "Scaler",
    "Transform",
    "harmonic_basis",
    "harmonic_transform",
    "random_shift",
    "remove_frequency",
    "stable_basis_noise",
]
