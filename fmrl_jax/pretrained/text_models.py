"""Loading a tokenizer and weights through transformers, with no remote code and no pickle."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.pretrained.placement import move, torch_device

CAUSAL, ENCODER = "a causal language model", "a text encoder"


def load_tokenizer(name: str, kind: str) -> Any:
    with _refusing(name, kind):
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def load_weights(name: str, kind: str) -> Any:
    """The model, on the accelerator if there is one, and otherwise in float32."""
    device = torch_device()
    loader = transformers.AutoModelForCausalLM if kind == CAUSAL else transformers.AutoModel
    with _refusing(name, kind), no_loading_bar():
        model, loading = loader.from_pretrained(
            name,
            dtype=torch.float32 if device.type == "cpu" else "auto",
            trust_remote_code=False,
            use_safetensors=True,
            output_loading_info=True,
        )
    # An encoder's pooler is not used, and many are published without one.
    if missing := [key for key in loading["missing_keys"] if not key.startswith("pooler.")]:
        raise InputError(f"{name} lacks weights for {min(missing)}. Choose {kind} that is whole.")
    return move(model, device)


@contextmanager
def no_loading_bar() -> Iterator[None]:
    """Hide the bar of reading weights. That of a download is the hub's own, and stays."""
    earlier = transformers.logging.set_tqdm_hook(
        lambda bar, arguments, options: bar(*arguments, **options | {"disable": True})
    )
    try:
        yield
    finally:
        transformers.logging.set_tqdm_hook(earlier)


@contextmanager
def only_errors() -> Iterator[None]:
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)


@contextmanager
def _refusing(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub, the tokenizers and the loader share no type.
        raise InputError(
            f"{name} could not be loaded ({reason_of(error)}). Name {kind} on Hugging Face, or a "
            "folder with one, that has safetensors weights and needs no remote code."
        ) from error
