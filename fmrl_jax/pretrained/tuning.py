"""LoRA on a causal language model, trained by TRL's GRPO or by its supervised trainer."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import peft
import torch
import transformers
import trl

from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.pretrained.text_models import CAUSAL, load_tokenizer, load_weights
from fmrl_jax.pretrained.tuning_state import TuningState, all_finite

ANSWERS_AT_ONCE = 32
WARM_UP = 0.05
_LOGGED = {
    "loss": "loss",
    "reward": "reward",
    "completions/mean_length": "length",
    "kl": "kl",
    "grad_norm": "gradient",
}
Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Stage:
    """Some steps of training: by GRPO if there is a reward, and otherwise supervised."""

    name: str
    steps: int
    batch_size: int
    learning_rate: float
    reward: Callable[..., list[float]] | None = None
    group_size: int = 8
    kl_weight: float = 0.0
    temperature: float = 1.0


class Tuner:
    """A model with a LoRA adapter on every linear layer, which starts as no change."""

    def __init__(self, name: str, rank: int, seed: int, precision: str) -> None:
        self.name, self.seed, self.max_tokens = name, seed, 64
        self.tokenizer = load_tokenizer(name, CAUSAL)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.tokenizer.padding_side = "left"
        base = load_weights(name, CAUSAL)
        self.precision = _fastest(base.device) if precision == "auto" else precision
        # Not its buffers: rotary frequencies must stay in float32.
        for weight in base.parameters():
            weight.data = weight.data.to(getattr(torch, self.precision))
        torch.manual_seed(seed)
        # GPT-2's layers hold their weights transposed.
        turned = any(isinstance(m, transformers.pytorch_utils.Conv1D) for m in base.modules())
        sizes = {"r": rank, "lora_alpha": 2 * rank, "fan_in_fan_out": turned}
        config = peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM", **sizes)
        self.model = peft.get_peft_model(base, config)
        self.weights = {name: x for name, x in self.model.named_parameters() if x.requires_grad}
        self._first = [weight.detach().clone() for weight in self.weights.values()]

    def reset(self) -> None:
        for weight, first in zip(self.weights.values(), self._first, strict=True):
            weight.data.copy_(first)

    @property
    def diverged(self) -> bool:
        return not all_finite(self.weights)

    def prompt(self, messages: Sequence[Row]) -> Any:
        """A chat as it is or, for a model without a chat template, as lines of text."""
        if self.tokenizer.chat_template:
            return list(messages)
        return "".join(message["content"] + "\n" for message in messages)

    def tokens(self, prompts: Sequence[Any]) -> list[list[int]]:
        if not self.tokenizer.chat_template:
            return self.tokenizer(list(prompts))["input_ids"]
        try:
            return self.tokenizer.apply_chat_template(
                list(prompts), add_generation_prompt=True, return_dict=False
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
            with torch.no_grad(), low, _quiet():
                found = self.model.generate(**batch, **settings, max_new_tokens=self.max_tokens)
            new = found[:, batch["input_ids"].shape[1] :]
            yield from self.tokenizer.batch_decode(new, skip_special_tokens=True)

    def train(
        self,
        stage: Stage,
        rows: Sequence[Row],
        checkpoints: Path,
        checkpoint_every: float,
        on_log: Callable[[Row], None],
    ) -> int:
        """Train on rows with a ``prompt`` and an ``answer``. Returns the steps a checkpoint spared.

        The rows' order and each step's draws follow from the seed, so resuming changes nothing.
        """
        start = [weight.detach().clone() for weight in self.weights.values()]
        state = TuningState(
            self.weights, checkpoints / f"{stage.name}.safetensors", stage.learning_rate
        )
        for log in state.logs:
            on_log(log)
        if (done := len(state.logs)) >= stage.steps or self.diverged:
            return done
        if "ref" in self.model.peft_config:  # TRL's copy of the adapter, from an earlier stage
            self.model.delete_adapter("ref")
        each = stage.batch_size // (stage.group_size if stage.reward else 1)
        random, passes = np.random.default_rng(self.seed), -(-stage.steps * each // len(rows))
        order = np.concatenate([random.permutation(len(rows)) for _ in range(passes)])
        chosen = [rows[index] for index in order[done * each : stage.steps * each]]

        def rate(step: int) -> float:
            share = (done + step + 1) / stage.steps
            return min(share / WARM_UP, (1 + np.cos(np.pi * (done + step) / stage.steps)) / 2)

        schedule = torch.optim.lr_scheduler.LambdaLR(state.optimiser, rate)
        watcher = _Watcher(state, self.seed, stage.steps, checkpoint_every, on_log)
        with _quiet():
            trainer = self._trainer(stage, chosen, stage.steps - done, checkpoints)(
                model=self.model,
                processing_class=self.tokenizer,
                optimizers=(state.optimiser, schedule),
                callbacks=[watcher],
            )
            # TRL keeps near a copy of the adapter as it is now, which may be a resumed one.
            named = dict(self.model.named_parameters())
            for name, first in zip(self.weights, start, strict=True):
                if (copy := named.get(name.replace(".default.", ".ref."))) is not None:
                    copy.data.copy_(first)
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
        return done

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(
            folder, selected_adapters=["default"], save_embedding_layers=False
        )
        (folder / "README.md").unlink(missing_ok=True)  # a blank form

    def _trainer(self, stage: Stage, rows: list[Row], steps: int, folder: Path) -> Any:
        settings = {
            "output_dir": folder,
            "max_steps": steps,
            "per_device_train_batch_size": stage.batch_size,
            "shuffle_dataset": False,
            "seed": self.seed,
            "logging_steps": 1,
            "logging_nan_inf_filter": False,
            "save_strategy": "no",  # Its checkpoints are pickles.
            "report_to": "none",
            "disable_tqdm": True,
            "use_cpu": (cpu := self.model.device.type == "cpu"),
            "bf16": self.precision == "bfloat16",
            "activation_checkpointing": not cpu,
        }
        if stage.reward is None:
            arguments = trl.SFTConfig(
                **settings, max_length=None, train_sampling_strategy="sequential"
            )
            pairs = [{"prompt": row["prompt"], "completion": _reply(row)} for row in rows]
            data = datasets.Dataset.from_list(pairs)
            return lambda **rest: _Supervised(args=arguments, train_dataset=data, **rest)
        arguments = trl.GRPOConfig(
            **settings,
            num_generations=stage.group_size,
            max_completion_length=self.max_tokens,
            temperature=stage.temperature,
            beta=stage.kl_weight,
            disable_dropout=True,
        )
        data = datasets.Dataset.from_list(rows)
        return lambda **rest: _Grpo(
            args=arguments, train_dataset=data, reward_funcs=stage.reward, **rest
        )


def _fastest(device: Any) -> str:
    """bfloat16 is several times faster where the hardware has it, and far slower elsewhere."""
    if device.type == "cpu":
        return "bfloat16" if torch.cpu.get_capabilities().get("avx512_bf16") else "float32"
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if native else "float32"


def _reply(row: Row) -> Any:
    if isinstance(row["prompt"], str):
        return row["answer"]
    return [{"role": "assistant", "content": row["answer"]}]


class _Private:
    def _send_telemetry(self) -> None:
        """TRL would report each run to Hugging Face."""


class _Grpo(_Private, trl.GRPOTrainer):
    pass


class _Supervised(_Private, trl.SFTTrainer):
    pass


class _Watcher(transformers.TrainerCallback):
    """Seeds each step, and keeps the log and the checkpoints."""

    def __init__(
        self, state: TuningState, seed: int, steps: int, every: float, on_log: Callable[[Row], None]
    ) -> None:
        self.state, self.seed, self.steps, self.every, self.report = (
            state,
            seed,
            steps,
            every,
            on_log,
        )
        self.saved_at = self.began = time.monotonic()

    def on_step_begin(self, *arguments: Any, **keywords: Any) -> None:
        torch.manual_seed(self.seed * 2**32 + len(self.state.logs))
        self.began = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: Row, **keywords: Any) -> None:
        if "loss" not in logs:  # the summary at the end
            return
        log = {name: float(logs[key]) for key, name in _LOGGED.items() if key in logs}
        self.state.logs.append(log := {"step": len(self.state.logs) + 1} | log)
        control.should_training_stop |= not all_finite(self.state.weights)
        now = time.monotonic()
        if control.should_training_stop or 2 * now - self.saved_at - self.began >= self.every:
            self.state.save()
            self.saved_at = time.monotonic()
        self.report(log)


@contextmanager
def _quiet() -> Iterator[None]:
    level, bars = transformers.logging.get_verbosity(), datasets.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)
        if bars:
            datasets.enable_progress_bars()
