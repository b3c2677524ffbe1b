"""Pretrained models, as functions that compiled code can call. Torch loads with the first one."""

from fmrl_jax.pretrained.language_model import Binned, LanguageModel

__all__ = ["Binned", "LanguageModel"]
