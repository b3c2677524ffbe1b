"""Changes of coordinates with inverses. All of them pass through ``jit`` and ``vmap``."""

from fmrl_jax.transforms.components import ICA, PCA, Transform
from fmrl_jax.transforms.scaling import Scaler

__all__ = ["ICA", "PCA", "Scaler", "Transform"]
