"""Tiny models with random weights, which run the real code without a download."""

from pathlib import Path

import tokenizers
import torch
import transformers

from fmrl_jax.pretrained.text_models import no_loading_bar

WIDTH, END = 32, "<end>"


def save_language_model(folder: Path) -> None:
    """A Llama of two layers, with a token for each byte."""
    words = [END, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({x: i for i, x in enumerate(words)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token=END)
    tokenizer.save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=len(words),
        eos_token_id=0,
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.3,  # so that its predictions are far from uniform
    )
    _save(transformers.LlamaForCausalLM, config, folder)


def save_series_model(folder: Path) -> None:
    """A Chronos-Bolt of one layer."""
    from chronos.chronos_bolt import ChronosBoltModelForForecasting

    config = transformers.T5Config(
        d_model=WIDTH,
        d_ff=WIDTH,
        d_kv=WIDTH // 2,
        num_heads=2,
        num_layers=1,
        decoder_start_token_id=0,
        eos_token_id=0,
        chronos_config={
            "context_length": 64,
            "prediction_length": 8,
            "input_patch_size": 8,
            "input_patch_stride": 8,
            "quantiles": [0.1, 0.5, 0.9],
        },
    )
    _save(ChronosBoltModelForForecasting, config, folder)


def _save(kind: type, config: object, folder: Path) -> None:
    with torch.random.fork_rng(devices=[]), no_loading_bar():
        torch.default_generator.manual_seed(0)
        kind(config).save_pretrained(folder)
