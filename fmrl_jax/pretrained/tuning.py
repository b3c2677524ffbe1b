"""LoRA on a causal language model, trained by TRL's GRPO or by its supervised trainer."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import datasets
import numpy as np
import peft
import torch
import transformers
import trl

from fmrl_jax.pretrained.chat_model import ChatModel
from fmrl_jax.pretrained.text_models import only_errors
from fmrl_jax.pretrained.tuning_state import TuningState, all_bounded

WARM_UP = 0.05
IGNORED = -100
"""The label of a token that has no loss."""
_LOGGED = {
    "loss": "loss",
    "reward": "reward",
    "completions/mean_length": "length",
    "kl": "kl",
    "entropy": "entropy",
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
    entropy: float = 0.0
    entropy_target: float = 0.0
    sampling_temperature: float = 1.0
    scale_by: Literal["group", "batch"] = "group"
    """Whose rewards' deviation divides an advantage."""


class Tuner:
    """A model with a LoRA adapter on every linear layer, which starts as no change."""

    def __init__(self, chat: ChatModel, rank: int, seed: int) -> None:
        self.chat, self.seed, base = chat, seed, chat.model
        torch.manual_seed(seed)
        # GPT-2's layers hold their weights transposed.
        turned = any(isinstance(m, transformers.pytorch_utils.Conv1D) for m in base.modules())
        sizes = {"r": rank, "lora_alpha": 2 * rank, "fan_in_fan_out": turned}
        config = peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM", **sizes)
        self.model = peft.get_peft_model(base, config)  # which changes the base in place
        self.weights = {name: x for name, x in self.model.named_parameters() if x.requires_grad}
        self._first = [weight.detach().clone() for weight in self.weights.values()]

    def reset(self) -> None:
        for weight, first in zip(self.weights.values(), self._first, strict=True):
            weight.data.copy_(first)

    @property
    def diverged(self) -> bool:
        return not all_bounded(self.weights)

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
        callback = _StepCallback(state, self.seed, checkpoint_every, on_log)
        with _quiet():
            trainer = self._trainer(stage, chosen, stage.steps - done, checkpoints)(
                model=self.model,
                processing_class=self.chat.tokenizer,
                optimizers=(state.optimiser, schedule),
                callbacks=[callback],
            )
            # TRL keeps near a copy of the adapter as it is now, which may be a resumed one.
            named = dict(self.model.named_parameters())
            for name, first in zip(self.weights, start, strict=True):
                if (copy := named.get(name.replace(".default.", ".ref."))) is not None:
                    copy.data.copy_(first)
            if stage.reward and state.logs:
                trainer._last_world_entropy = state.logs[-1]["entropy"]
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
            "bf16": self.chat.precision == "bfloat16",
            "activation_checkpointing": not cpu,
        }
        if stage.reward is None:
            arguments = trl.SFTConfig(
                **settings, max_length=None, train_sampling_strategy="sequential"
            )
            pairs = [{"prompt": row["prompt"], "completion": _reply(row)} for row in rows]
            pairs = [pair | {"chat_template_kwargs": self.chat.template_options} for pair in pairs]
            data = datasets.Dataset.from_list(pairs)
            return lambda **rest: _Supervised(
                args=_on_one_device(arguments), train_dataset=data, **rest
            )
        arguments = trl.GRPOConfig(
            **settings,
            num_generations=stage.group_size,
            max_completion_length=self.chat.max_tokens,
            temperature=stage.sampling_temperature,
            beta=stage.kl_weight,
            scale_rewards=stage.scale_by,
            # A steady bonus either lets the model collapse or drives it to nonsense. This one acts
            # only while the last step's entropy is below the target.
            use_adaptive_entropy=stage.entropy_target > 0,
            entropy_target=stage.entropy_target,
            entropy_coef=(bonus := stage.entropy * (stage.entropy_target > 0)),
            entropy_coef_min=bonus,
            entropy_coef_max=bonus,
            chat_template_kwargs=self.chat.template_options,
        )
        data = datasets.Dataset.from_list(rows)
        return lambda **rest: _Grpo(
            args=_on_one_device(arguments), train_dataset=data, reward_funcs=stage.reward, **rest
        )


def _on_one_device(arguments: Any) -> Any:
    """TRL refuses several GPUs in one process, and has no setting that picks one."""
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


def _reply(row: Row) -> Any:
    if isinstance(row["prompt"], str):
        return row["answer"]
    return [{"role": "assistant", "content": row["answer"]}]


class _NoTelemetry:
    def _send_telemetry(self) -> None:
        """TRL would report each run to Hugging Face."""


class _Grpo(_NoTelemetry, trl.GRPOTrainer):
    def _get_per_token_logps_and_entropies(
        self, model: Any, tokens: Any, mask: Any, logits_to_keep: int, *rest: Any, **named: Any
    ) -> Any:
        return super()._get_per_token_logps_and_entropies(
            _scoring_last(logits_to_keep, model, self.model),
            tokens,
            mask,
            logits_to_keep,
            *rest,
            **named,
        )


class _Supervised(_NoTelemetry, trl.SFTTrainer):
    def compute_loss(self, model: Any, inputs: Any, *rest: Any, **named: Any) -> Any:
        scored = (inputs["labels"] != IGNORED).any(dim=0)
        count = len(scored) - int(scored.int().argmax())
        return super().compute_loss(_scoring_last(count, model, self.model), inputs, *rest, **named)


def _scoring_last(count: int, model: Any, adapted: Any) -> Callable[..., Any]:
    """The model, scoring only so many last tokens. ``adapted`` is it without any wrapper.

    Without Triton, TRL would score the whole vocabulary at each token of the prompts too.
    """
    last = np.s_[:, -count - 1 :]

    def trim(module: Any, inputs: Any, found: Any) -> None:
        found.last_hidden_state = found.last_hidden_state[last]

    def call(labels: Any, **inputs: Any) -> Any:
        with adapted.get_base_model().base_model.register_forward_hook(trim):
            return model(labels=labels[last], **inputs)

    return call


class _StepCallback(transformers.TrainerCallback):
    """Seeds each step, and keeps the log and the checkpoints."""

    def __init__(
        self, state: TuningState, seed: int, every: float, on_log: Callable[[Row], None]
    ) -> None:
        self.state, self.seed, self.every, self.report = state, seed, every, on_log
        self.saved_at = self.began = time.monotonic()

    def on_step_begin(self, *arguments: Any, **keywords: Any) -> None:
        torch.manual_seed(
            int(np.random.default_rng([self.seed, len(self.state.logs)]).integers(2**32))
        )
        self.began = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: Row, **keywords: Any) -> None:
        if "loss" not in logs:  # the summary at the end
            return
        log = {
            name: float(np.nan if logs[key] is None else logs[key])
            for key, name in _LOGGED.items()
            if key in logs
        }
        self.state.logs.append(log := {"step": len(self.state.logs) + 1} | log)
        control.should_training_stop |= not all_bounded(self.state.weights)
        now = time.monotonic()
        if control.should_training_stop or 2 * now - self.saved_at - self.began >= self.every:
            self.state.save()
            self.saved_at = time.monotonic()
        self.report(log)


@contextmanager
def _quiet() -> Iterator[None]:
    bars = datasets.is_progress_bar_enabled()
    datasets.disable_progress_bars()
    try:
        with only_errors():
            yield
    finally:
        if bars:
            datasets.enable_progress_bars()
