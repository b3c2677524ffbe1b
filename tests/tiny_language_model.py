"""A small random language model with a vocabulary of a few words, and questions for it."""

import tokenizers
import torch
import transformers

WORDS = ["<end>", "yes", "river", "copper", "violin", *"abcdef"]
RECORDS = [{"prompt": f"{a} {b}", "answer": "yes"} for a in "abcdef" for b in "abcdef"]


def save_model(folder):
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}, "<end>")
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<end>").save_pretrained(
        folder
    )
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    sizes |= {"vocab_size": len(WORDS), "eos_token_id": 0, "max_position_embeddings": 64}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**sizes, initializer_range=0.15)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


def chance_of_yes(model):
    return model(torch.tensor([[5, 6], [9, 7]])).logits[:, -1].softmax(-1)[:, 1].mean().item()
