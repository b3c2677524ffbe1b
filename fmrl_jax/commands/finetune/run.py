"""``fmrl finetune``."""

import hashlib
import json
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.results import write_result
from fmrl_jax.commands.finetune.config import FinetuneConfig
from fmrl_jax.commands.finetune.report import finetune_figures, finetune_verdict
from fmrl_jax.data.countdown import countdown
from fmrl_jax.data.files.examples import Example, examples_of, load_examples, split_examples
from fmrl_jax.data.files.tables import listed
from fmrl_jax.errors import InputError
from fmrl_jax.extras import located, require_extra
from fmrl_jax.rewards import oracle_reward, text_reward
from fmrl_jax.runs.files import plain, write_json, write_text
from fmrl_jax.runs.folder import open_folder
from fmrl_jax.runs.progress import progress_bar
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import RANGES, check_settings, refuse_idle

if TYPE_CHECKING:
    from fmrl_jax.pretrained.tuning import Stage

SHOWN, MOST_COMPLETIONS = 8, 10**7
_NOT_CONFIGURATION = ("data", "out", "checkpoint_every")
PACKAGES = ("torch", "transformers", "trl", "peft")
_OF_SAMPLING = ("group_size", "sampling_temperature", "kl_weight", "entropy", "entropy_target")
_OF_EMBEDDING = ("encoder", "reads", "shrinkage", "format_penalty")


@command
def finetune(config: FinetuneConfig, data: Iterable[Any] | None = None) -> dict[str, Any]:
    """Train a LoRA adapter, score it on held-out prompts, and write its run folder.

    ``data`` is records in memory, as the lines of the file. peft loads the folder's ``adapter``.
    """
    check_settings(config, entropy=(0, RANGES["entropy"][1]))
    _check(config, data is not None)
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    out = None if config.out is None else Path(config.out)
    with Stopwatch() as stopwatch, open_folder(out, "finetune", settings) as folder:
        source, examples = _read(config, data)
        train, test = split_examples(examples, source, config.test_examples, config.data_seed)
        require_extra("finetune", "GRPO and LoRA")
        with redirect_stdout(sys.stderr):  # where the trainers print
            job = _Job(config, folder.path, train, test)
            stages = job.stages()
            folder.begin(hashlib.sha256(repr(examples).encode()).hexdigest(), PACKAGES)
            announce(config, [], job.warnings, folder.path)
            (folder.path / "metrics.jsonl").write_text("")
            found = {"before": job.complete("before")}
            finished = job.train(stages)
            if finished:
                job.tuner.save(folder.path / "adapter")
                found["after"] = job.complete("after")
            if config.baseline:
                job.tuner.reset()
                steps = sum(stage.steps for stage in stages)
                if job.train([replace(stages[-1], name="baseline", steps=steps, reward=None)]):
                    found["sft"] = job.complete("sft")
        scores = {name: {"accuracy": fmean(job.judge(texts))} for name, texts in found.items()}
        rows = job.answers(found)
        write_text(folder.path / "completions.jsonl", "".join(json.dumps(x) + "\n" for x in rows))
        run = {
            "name": "sft" if config.method == "sft" else f"grpo, {config.reward} reward",
            "seed": config.seed,
            "hparams": {"learning_rate": config.learning_rate},
            "status": "finished" if finished else "diverged",
            "metrics": scores.pop("after", {}),
        }
        resolved = {"max_tokens": job.chat.max_tokens, "precision": job.chat.precision}
        split = {"training": {"examples": len(train)}, "test": {"examples": len(test)}}
        result = {
            "command": "finetune",
            "config": asdict(config) | resolved,
            "data": {"source": source, "split": split},
            "runs": [run],
            "baselines": scores,
            "examples": rows[:SHOWN],
            "notes": [],
            "warnings": job.warnings,
            "out": folder.path,
        }
        result = plain(result)
        result["verdict"] = finetune_verdict(result)
        return write_result(result, finetune_figures(job.logs), stopwatch, job.resumed_steps)


class _Job:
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
        self.right = [list(map(self._row, group)) for group in test]
        self.test = [group[0] for group in self.right]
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
        from fmrl_jax.pretrained.tuning import Stage

        config = self.config
        names = ("batch_size", "learning_rate", *_OF_SAMPLING)
        supervised = Stage(name="sft", steps=config.steps, **{k: getattr(config, k) for k in names})
        if config.method == "sft":
            return [supervised]
        reward: Any = oracle_reward
        if config.reward != "oracle":
            options = {name: getattr(config, name) for name in _OF_EMBEDDING}
            answers = [row["answer"] for row in self.training]
            reward = text_reward(answers, learned=config.reward == "learned", **options)
        warm_start = [replace(supervised, steps=config.warm_start)] * bool(config.warm_start)
        return [*warm_start, replace(supervised, name="grpo", reward=reward)]

    def train(self, stages: list["Stage"]) -> bool:
        """Whether all of them finished."""
        # Only the oracle is shown what the checker needs.
        oracle = self.config.reward == "oracle"
        rows = [
            row if oracle else {k: row[k] for k in ("prompt", "answer")} for row in self.training
        ]
        return all(self._train(stage, rows) for stage in stages)

    def complete(self, name: str) -> list[str]:
        """The held-out prompts' completions, which a resumed job finds again."""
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
        """A prompt that the file has several times may be answered in any of its ways."""
        return [
            max(oracle_reward([text] * len(rows), **{k: [x[k] for x in rows] for k in rows[0]}))
            for text, rows in zip(texts, self.right, strict=True)
        ]

    def answers(self, found: dict[str, list[str]]) -> list[dict[str, Any]]:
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


def _read(config: FinetuneConfig, data: Iterable[Any] | None) -> tuple[str, list[Example]]:
    if data is not None:
        return "The data", examples_of(data)
    if _is_countdown(config):
        return f"{config.difficulty} Countdown", countdown(config.difficulty, config.data_seed)
    return Path(str(config.data)).name, load_examples(Path(str(config.data)).expanduser())


def _is_countdown(config: FinetuneConfig) -> bool:
    return str(config.data).strip().lower() == "countdown"


def _check(config: FinetuneConfig, in_memory: bool) -> None:
    if (config.data is not None) == in_memory:
        raise InputError("Name one set of examples, as in: fmrl finetune countdown")
    of_grpo = ("warm_start", "baseline", "reward", *_OF_SAMPLING)
    idle = {
        "--method sft": (*of_grpo, *_OF_EMBEDDING) * (config.method == "sft"),
        "--reward oracle": _OF_EMBEDDING * (config.reward == "oracle"),
        "--reward identity": ("shrinkage",) * (config.reward == "identity"),
        "--entropy 0": ("entropy_target",) * (config.entropy == 0),
        "your own examples": ("difficulty",) * (not _is_countdown(config)),
    }
    refuse_idle(config, FinetuneConfig, idle)
    if (count := (config.steps + config.warm_start) * config.batch_size) > MOST_COMPLETIONS:
        raise InputError(
            f"That makes {count:,} completions; the limit is {MOST_COMPLETIONS:,}. Lower --steps."
        )
    if config.method == "grpo" and config.batch_size % config.group_size:
        raise InputError(
            f"--batch-size is {config.batch_size}. Give a multiple of --group-size, which is "
            f"{config.group_size}."
        )
