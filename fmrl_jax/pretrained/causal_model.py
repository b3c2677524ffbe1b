"""A causal Hugging Face model, loaded to predict numbers and nothing else."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers

from fmrl_jax.errors import InputError
from fmrl_jax.pretrained.decoders import CopiedCache, SharedCache
from fmrl_jax.pretrained.numerals import Numerals
from fmrl_jax.pretrained.sampling import Decoder
from fmrl_jax.pretrained.text_models import CAUSAL, load_tokenizer, load_weights

FEWEST_PATHS, LONG_HORIZON = 48, 100
CPU_BYTES = 2**29
"""What the attention cache of one call may take on a CPU. Larger batches are no faster there."""


class CausalModel:
    """The torch side of a ``LanguageModel``: its weights, its numerals and its memory budget."""

    def __init__(self, name: str, digits: int) -> None:
        self.numerals = Numerals.of(load_tokenizer(name, CAUSAL), digits, name)
        model = load_weights(name, CAUSAL)
        self.model = _for_numbers(model, self.numerals).to(model.device).eval()
        config = model.config.get_text_config()
        self.positions: int | None = getattr(config, "max_position_embeddings", None)
        spans = (getattr(config, key, None) for key in ("sliding_window", "attention_chunk_size"))
        self._span = min((span for span in spans if span), default=np.inf)
        self._lock = threading.Lock()
        self.finite = True
        """Whether its logits on a trial prompt are finite."""
        with self.in_use():
            self._can_share = self._probe(name)
        heads = getattr(config, "num_attention_heads", 1)
        share = (getattr(config, "num_key_value_heads", None) or heads) / heads
        itemsize = config.hidden_size * model.dtype.itemsize
        self._token_bytes = 2 * config.num_hidden_layers * share * itemsize
        self._working_bytes = 16 * itemsize  # one layer's activations
        self._budget = CPU_BYTES
        if model.device.type == "cuda":
            self._budget = max(CPU_BYTES, torch.cuda.mem_get_info(model.device)[0] // 2)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Several devices may call at once, and a decoder changes the model's attention."""
        with self._lock, torch.inference_mode():
            yield

    def read(self, tokens: np.ndarray, longest: int) -> Decoder:
        """Read prompts that will grow to ``longest`` tokens."""
        return (SharedCache if self._sharing(longest) else CopiedCache)(self.model, tokens)

    def capacity(self, series: int, prompt: int, longest: int, paths: int) -> tuple[int, int]:
        """How many examples of so many series fit in memory, and how many paths of each."""
        reading = series * prompt * (self._token_bytes + self._working_bytes)
        own = longest - prompt if self._sharing(longest) else 2 * longest
        path = series * (own * self._token_bytes + self._working_bytes)
        held = int(np.clip(max(self._budget - reading, self._budget / 2) // path, 1, paths))
        fitting = self._budget / (reading + held * path)
        if self.model.device.type == "cpu" and longest - prompt >= LONG_HORIZON:
            # A step reads all the weights, however few its paths. Long horizons get more room.
            fitting = np.clip(FEWEST_PATHS / (series * held), fitting, 4 * fitting)
        return max(int(fitting), 1), held

    def _sharing(self, longest: int) -> bool:
        return self._can_share and longest <= self._span

    def _probe(self, name: str) -> bool:
        """Whether our attention gives the logits of the model's own."""
        tokens = self.numerals.spell(np.arange(1, 13).reshape(2, 6) ** 2 % self.numerals.bins)
        start, ids = tokens.shape[1] - 3, torch.as_tensor(tokens, device=self.model.device)
        whole, first = (self.model(input_ids=x).logits.float().cpu() for x in (ids, ids[:, :start]))
        if not whole.isfinite().all():
            self.finite = False
            return False
        # Rounding is relative to the logits' size, which may be far above their spread.
        tolerance = 1e-3 + 8 * torch.finfo(self.model.dtype).eps * float(whole.abs().max())
        if not np.allclose(whole[:, :start], first, rtol=0, atol=tolerance):
            raise InputError(f"{name} looks ahead in its input. Choose a causal language model.")
        if not self.model._supports_attention_backend:
            return False
        decoder = SharedCache(self.model, tokens[:, :start])
        decoder.fork(2, 3)
        for part in np.split(tokens[:, None, start:].repeat(2, axis=1), [2], axis=-1):
            found = decoder.extend(part)
        return np.allclose(found, whole[:, -1:], rtol=0, atol=tolerance)


def _for_numbers(model: Any, numerals: Numerals) -> Any:
    """Cut the head down to the numbers' tokens. What the model does after its head still runs."""
    head, kept = model.get_output_embeddings(), np.concatenate([numerals.stems, numerals.endings])
    small = torch.nn.Linear(head.in_features, len(kept), head.bias is not None, device="meta")
    small.load_state_dict({k: v[kept] for k, v in head.state_dict().items()}, assign=True)
    model.set_output_embeddings(small)
    for module in list(model.modules()):
        for name, child in module.named_children():
            if isinstance(child, transformers.activations.NewGELUActivation):
                setattr(module, name, torch.nn.GELU("tanh"))  # the same formula, in one kernel
    return model
