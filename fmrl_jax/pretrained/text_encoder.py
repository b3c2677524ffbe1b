"""A pretrained encoder of texts, which compiled code can call."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from fmrl_jax.bridge import call_host
from fmrl_jax.errors import InputError
from fmrl_jax.extras import located, require_extra
from fmrl_jax.pretrained.loaded import load_once

MOST_TOKENS, TEXTS_AT_ONCE = 512, 64
_in_use = threading.RLock()


@jax.tree_util.register_static
@dataclass(frozen=True)
class TextEncoder:
    """Embeds a text as the mean of its tokens' last states, scaled to length one.

    A long text keeps its end, where an answer stands.

    Attributes:
        name: A name on Hugging Face, or a folder.
    """

    name: str | os.PathLike[str] = "sentence-transformers/all-MiniLM-L6-v2"

    def __call__(self, tokens: Int[Array, " tokens"]) -> Float[Array, " size"]:
        """Embed one text from compiled code. There is no gradient.

        Args:
            tokens: One row of ``tokenize``, ``[tokens]``.

        Returns:
            The embedding, ``[size]``.
        """
        result = jax.ShapeDtypeStruct((self._host()[1].config.hidden_size,), np.float32)
        return call_host(self._embed, result, tokens, chunk=TEXTS_AT_ONCE)

    def tokenize(self, texts: Sequence[str]) -> Int[np.ndarray, "texts tokens"]:
        """Turn texts into an array that compiled code can take.

        Args:
            texts: One or more.

        Returns:
            ``[texts, tokens]``, with the shorter rows filled up with -1.
        """
        with _in_use:
            tokenizer, model = self._host()
            # RoBERTa spends two of its positions on padding.
            most = min(MOST_TOKENS, getattr(model.config, "max_position_embeddings", 10**6) - 2)
            rows = tokenizer(list(texts), truncation=True, max_length=most)["input_ids"]
        width = max(1, *map(len, rows))
        return np.array([row + [-1] * (width - len(row)) for row in rows], np.int32)

    def encode(self, texts: Sequence[str]) -> Float[np.ndarray, "texts size"]:
        """Embed texts on the host. Each distinct one is read once.

        Args:
            texts: One or more.

        Returns:
            The embeddings, ``[texts, size]``.
        """
        places = {text: place for place, text in enumerate(sorted(set(texts), key=_by_length))}
        distinct = list(places)
        parts = [distinct[at : at + TEXTS_AT_ONCE] for at in range(0, len(places), TEXTS_AT_ONCE)]
        found = np.concatenate([self._embed(self.tokenize(part)) for part in parts])
        return found[[places[text] for text in texts]]

    def _embed(self, tokens: np.ndarray) -> np.ndarray:
        import torch

        with _in_use, torch.inference_mode():
            tokenizer, model = self._host()
            ids = torch.tensor(tokens, dtype=torch.long, device=model.device)
            real = ids >= 0
            states = model(ids.where(real, tokenizer.pad_token_id or 0), real.long())[0]
            sums = (states.float() * real[..., None]).sum(dim=1)
            return torch.nn.functional.normalize(sums).cpu().numpy()

    def _host(self) -> tuple[Any, Any]:
        return _load(located(self.name))


def _by_length(text: str) -> tuple[int, str]:
    return len(text), text


@load_once
def _load(name: str) -> tuple[Any, Any]:
    require_extra("pretrained", "Text encoders")
    from fmrl_jax.pretrained.text_models import ENCODER, load_tokenizer, load_weights

    tokenizer, model = load_tokenizer(name, ENCODER), load_weights(name, ENCODER)
    if model.config.is_encoder_decoder or not hasattr(model.config, "vocab_size"):
        raise InputError(f"{name} is no text encoder. Choose one such as {TextEncoder.name}.")
    tokenizer.truncation_side = "left"
    return tokenizer, model
