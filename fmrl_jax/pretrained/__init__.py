"""Pretrained models, as functions that compiled code can call. Torch loads when one needs it."""

from fmrl_jax.pretrained.language_model import Binned, LanguageModel
from fmrl_jax.pretrained.series_loading import load_series_model
from fmrl_jax.pretrained.series_model import SeriesModel
from fmrl_jax.pretrained.text_encoder import TextEncoder

__all__ = [
    "Binned",
    "LanguageModel",
    "SeriesModel",
    "TextEncoder",
    "load_series_model",
]
