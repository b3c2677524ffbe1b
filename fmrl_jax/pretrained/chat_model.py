"""A causal language model that answers prompts, the same way before and after its tuning."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from trl.chat_template_utils import get_chat_template_end_of_turn_token_id

from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.pretrained.shared_prefixes import share_prefixes
from fmrl_jax.pretrained.text_models import CAUSAL, load_tokenizer, load_weights, only_errors

ANSWERS_AT_ONCE = 32


class ChatModel:
    """A model with its tokenizer, its chat template and its precision."""

    def __init__(self, name: str, precision: str, thinks: bool) -> None:
        self.name, self.max_tokens = name, 64
        self.template_options = {"enable_thinking": thinks}
        self.tokenizer = tokenizer = load_tokenizer(name, CAUSAL)
        tokenizer.pad_token, tokenizer.padding_side = (
            tokenizer.pad_token or tokenizer.eos_token,
            "left",
        )
        self.model = model = load_weights(name, CAUSAL)
        share_prefixes(model)
        self.precision = _fastest(model.device) if precision == "auto" else precision
        # Not its buffers: rotary frequencies must stay in float32.
        for weight in model.parameters():
            weight.data = weight.data.to(getattr(torch, self.precision))
        # TRL's trainers make both changes for good, so a resumed job would see another model.
        for layer in model.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.p = 0
        ends = [tokenizer.eos_token_id, *np.ravel(model.generation_config.eos_token_id).tolist()]
        if tokenizer.chat_template:
            ends.append(get_chat_template_end_of_turn_token_id(tokenizer))
        model.generation_config.eos_token_id = sorted(set(ends) - {None})
        self._has_system = self._takes([{"role": x, "content": "a"} for x in ("system", "user")])

    def prompt(self, messages: Sequence[dict[str, str]]) -> Any:
        """A chat or, for a model without a chat template, lines of text."""
        if not self.tokenizer.chat_template:
            return "".join(message["content"] + "\n" for message in messages)
        first, *rest = messages
        if first["role"] == "system" and rest and not self._has_system:
            return [rest[0] | {"content": f"{first['content']}\n\n{rest[0]['content']}"}, *rest[1:]]
        return list(messages)

    def tokens(self, prompts: Sequence[Any]) -> list[list[int]]:
        if not self.tokenizer.chat_template:
            return self.tokenizer(list(prompts))["input_ids"]
        try:
            return self.tokenizer.apply_chat_template(
                list(prompts),
                add_generation_prompt=True,
                return_dict=False,
                **self.template_options,
            )
        except Exception as error:  # A template may raise anything.
            raise InputError(
                f"The chat template of {self.name} refuses a prompt ({reason_of(error)}). Give "
                "messages in the roles and order that it asks for."
            ) from error

    @property
    def positions(self) -> float:
        return getattr(self.model.config.get_text_config(), "max_position_embeddings", np.inf)

    def complete(self, prompts: Sequence[Any]) -> Iterator[str]:
        """The likeliest completion of each, token by token."""
        self.model.eval()
        for first in range(0, len(prompts), ANSWERS_AT_ONCE):
            rows = {"input_ids": self.tokens(prompts[first : first + ANSWERS_AT_ONCE])}
            batch = self.tokenizer.pad(rows, return_tensors="pt").to(self.model.device)
            settings = {"do_sample": False, "repetition_penalty": 1.0, "use_cache": True}
            low = torch.autocast(
                self.model.device.type, torch.bfloat16, self.precision != "float32"
            )
            with torch.no_grad(), low, only_errors():
                found = self.model.generate(**batch, **settings, max_new_tokens=self.max_tokens)
            new = found[:, batch["input_ids"].shape[1] :]
            yield from self.tokenizer.batch_decode(new, skip_special_tokens=True)

    def _takes(self, messages: list[dict[str, str]]) -> bool:
        try:
            return bool(self.tokenizer.chat_template and self.tokens([messages]))
        except InputError:
            return False


def _fastest(device: Any) -> str:
    """bfloat16 is several times faster where the hardware has it, and far slower elsewhere."""
    if device.type == "cpu":
        return "bfloat16" if torch.cpu.get_capabilities().get("avx512_bf16") else "float32"
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if native else "float32"
