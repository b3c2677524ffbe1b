"""Small random models with the architectures and tokenizers of families too large to download."""

import pytest
import tokenizers
import torch
import transformers
from tokenizers import pre_tokenizers

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3}
ATTENTION = SIZES | {"intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
FAMILIES = {
    "llama3": (3, transformers.LlamaConfig, ATTENTION),
    "qwen": (1, transformers.Qwen2Config, ATTENTION),
    "sliding": (1, transformers.MistralConfig, ATTENTION | {"sliding_window": 9}),
    "mamba": (3, transformers.MambaConfig, SIZES | {"state_size": 4}),
}


def save_tokenizer(folder, span):
    """Numbers are cut into tokens of up to ``span`` digits, and a space is a token of its own."""
    numbers = [f"{n:0{width}}" for width in range(1, span + 1) for n in range(10**width)]
    words = ["<s>", "?", "Ġ", ",", *numbers]
    merges = [(word[:-1], word[-1]) for word in numbers if len(word) > 1]
    vocabulary = {word: index for index, word in enumerate(words)}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, ignore_merges=True))
    inner.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(rf"\p{{N}}{{1,{span}}}"), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    inner.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 0)]
    )
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>")
    wrapped.save_pretrained(folder)
    return len(words)


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    folders = {}
    for name, (span, config, sizes) in FAMILIES.items():
        folder = tmp_path_factory.mktemp(name)
        torch.manual_seed(0)
        settings = config(vocab_size=save_tokenizer(folder, span) + 1, **sizes)
        transformers.AutoModelForCausalLM.from_config(settings).save_pretrained(folder)
        folders[name] = str(folder)
    return folders
