"""One language model in training: its stages, their checkpoints, and its held-out answers."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fmrl_jax.commands.finetune.config import OF_EMBEDDING, OF_SAMPLING, FinetuneConfig
from fmrl_jax.data.files.examples import Example
from fmrl_jax.data.files.tables import listed
from fmrl_jax.errors import InputError
from fmrl_jax.extras import located
from fmrl_jax.rewards import oracle_reward, text_reward
from fmrl_jax.rewards.text import WORDS
from fmrl_jax.runs.files import plain, write_json
from fmrl_jax.runs.progress import progress_bar

if TYPE_CHECKING:
    from fmrl_jax.pretrained.tuning import Stage


class TuningJob:
    """Loads the model, and refuses examples that it cannot read. ``test`` is grouped by prompt."""

    def __init__(
        self, config: FinetuneConfig, folder: Path, train: list[Example], test: list[list[Example]]
    ) -> None:
        from fmrl_jax.pretrained.chat_model import ChatModel
        from fmrl_jax.pretrained.tuning import Tuner

        self.config, self.folder, self.resumed_steps = config, folder, 0
        self.logs: dict[str, list[dict[str, Any]]] = {}
        thinks = any("<think>" in one.answer for one in train)
        self.chat = chat = ChatModel(located(config.model), config.precision, thinks)
        self.tuner: Tuner = Tuner(chat, config.rank, config.seed)
        self.training = list(map(self._row, train))
        self.test_groups = [list(map(self._row, group)) for group in test]
        self.test = [group[0] for group in self.test_groups]
        lengths = list(map(len, chat.tokenizer([one.answer for one in train])["input_ids"]))
        chat.max_tokens = most = config.max_tokens or max(lengths) * 5 // 4 + 2
        prompts = [row["prompt"] for row in self.training + self.test]
        sizes = np.array(list(map(len, chat.tokens(prompts))))
        needed = sizes + np.maximum(most, lengths + [0] * len(test))
        if needed.max() > chat.positions:
            worst = [*train, *(group[0] for group in test)][needed.argmax()]
            raise InputError(
                f"The prompt {worst.messages[-1]['content'][:40]!r} and its answer need "
                f"{needed.max():,} tokens, but {config.model} reads {chat.positions:,}. Shorten "
                "them, lower --max-tokens, or choose another model."
            )
        self.warnings = []
        if cut := sum(length >= most for length in lengths):
            self.warnings.append(f"{cut:,} example answer(s) are longer than --max-tokens allows.")
        if unread := sorted({name for one in train for name in one.unread}):
            self.warnings.append(f"The model is not shown these fields: {listed(unread)}.")

    def stages(self) -> list["Stage"]:
        """The supervised stage, GRPO, or both in turn."""
        from fmrl_jax.pretrained.tuning import Stage

        config = self.config
        names = ("batch_size", "learning_rate", *OF_SAMPLING)
        supervised = Stage(name="sft", steps=config.steps, **{k: getattr(config, k) for k in names})
        if config.method == "sft":
            return [supervised]
        reward: Callable[..., list[float]] = oracle_reward
        if config.reward != "oracle":
            options = {name: getattr(config, name) for name in OF_EMBEDDING}
            answers = [row["answer"] for row in self.training]
            reward = text_reward(answers, learned=config.reward == "learned", **options)
        grpo = replace(supervised, name="grpo", reward=reward)
        if config.encoder == WORDS:
            # By its own deviation, a group of about equally wrong answers would teach as much as
            # one with a right answer.
            grpo = replace(grpo, scale_by="batch")
        if not config.warm_start:
            return [grpo]
        assert config.rate_after_warm_start is not None
        warm_start = replace(supervised, steps=config.warm_start)
        return [warm_start, replace(grpo, learning_rate=config.rate_after_warm_start)]

    def train(self, stages: list["Stage"]) -> bool:
        """Train one stage after another, and say whether all of them finished."""
        # Only the oracle is shown what the checker needs.
        oracle = self.config.reward == "oracle"
        rows = [
            row if oracle else {k: row[k] for k in ("prompt", "answer")} for row in self.training
        ]
        return all(self._train(stage, rows) for stage in stages)

    def complete(self, name: str) -> list[str]:
        """The held-out prompts' completions. They are stored, so that a resumed job has them."""
        path, texts = self.folder / "checkpoints" / f"{name}.json", []
        if path.exists():
            return json.loads(path.read_bytes())
        with progress_bar(f"Answering held-out prompts: {name}") as update:
            for text in self.chat.complete([row["prompt"] for row in self.test]):
                texts.append(text)
                update(len(texts) / len(self.test))
        path.parent.mkdir(exist_ok=True)
        write_json(path, texts)
        return texts

    def judge(self, texts: list[str]) -> list[float]:
        """1 for each right completion. A prompt with several examples may match any of them."""
        return [
            max(oracle_reward([text] * len(rows), **{k: [x[k] for x in rows] for k in rows[0]}))
            for text, rows in zip(texts, self.test_groups, strict=True)
        ]

    def answers(self, found: dict[str, list[str]]) -> list[dict[str, Any]]:
        """A row for each held-out prompt, with its completions under the names in ``found``."""
        right = {name: self.judge(texts) for name, texts in found.items()}
        return [
            {"prompt": row["prompt"], "answer": row["answer"]}
            | {name: {"text": found[name][at], "right": bool(right[name][at])} for name in found}
            for at, row in enumerate(self.test)
        ]

    def _train(self, stage: "Stage", rows: list[dict[str, Any]]) -> bool:
        title, path = f"Training: {stage.name}", self.folder / "metrics.jsonl"
        with progress_bar(title) as update, path.open("a", encoding="utf-8") as file:

            def record(log: dict[str, Any]) -> None:
                self.logs.setdefault(stage.name, []).append(log)
                print(
                    json.dumps(plain({"stage": stage.name, "run": 0, **log})), file=file, flush=True
                )
                update(log["step"] / stage.steps, f"{log['step']:,} steps")

            every = self.config.checkpoint_every
            self.resumed_steps += self.tuner.train(
                stage, rows, self.folder / "checkpoints", every, record
            )
        return not self.tuner.diverged

    def _row(self, example: Example) -> dict[str, Any]:
        problem = {"numbers": list(example.numbers), "target": example.target}
        return {"prompt": self.chat.prompt(example.messages), "answer": example.answer, **problem}
