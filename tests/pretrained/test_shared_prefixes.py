import copy

import pytest
import torch
import transformers

from fmrl_jax.pretrained.shared_prefixes import share_prefixes

pytestmark = pytest.mark.slow
SIZES = {"vocab_size": 20, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def small(kind, **more):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **more, initializer_range=0.5)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_padded_groups_give_the_same_logits_gradients_and_texts_from_fewer_tokens(kind):
    shared = copy.deepcopy(plain := small(kind))
    assert share_prefixes(shared)
    rows = [[0, 0, 3, 4, 5, 6, 7, 8, x] for x in (1, 2, 1)] + [[3, 4, 5, 6, 7, 9, 9, 9, 4]] * 3
    mask = ((tokens := torch.tensor(rows)) > 0).long()
    given, found, sizes = {"attention_mask": mask}, [], []
    shared.get_input_embeddings().register_forward_hook(lambda _, x, y: sizes.append(x[0].numel()))
    for model in (plain, shared):
        logits = model(tokens, position_ids=(mask.cumsum(1) - 1).clamp(0), **given).logits[mask > 0]
        logits.square().mean().backward()
        texts = model.generate(
            tokens, **given, min_new_tokens=4, max_new_tokens=4, do_sample=False, pad_token_id=0
        )
        found.append((logits, model.get_input_embeddings().weight.grad, texts))
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)
    assert sizes[:2] == [12, 12]


@pytest.mark.parametrize("kind", ["bloom", "mamba"])
def test_a_model_that_counts_positions_its_own_way_is_left_alone(kind):
    model = small(kind)
    assert not share_prefixes(model)
    assert "forward" not in vars(model.base_model)
