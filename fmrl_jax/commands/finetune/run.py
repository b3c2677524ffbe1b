"""``fmrl finetune``."""

import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.results import write_result
from fmrl_jax.commands.finetune.config import OF_EMBEDDING, OF_SAMPLING, FinetuneConfig
from fmrl_jax.commands.finetune.job import TuningJob
from fmrl_jax.commands.finetune.report import finetune_figures, finetune_verdict
from fmrl_jax.data.countdown import countdown
from fmrl_jax.data.files.dataframes import DataFrame
from fmrl_jax.data.files.examples import Example, examples_of, load_examples, split_examples
from fmrl_jax.errors import InputError
from fmrl_jax.extras import local_digest, require_extra
from fmrl_jax.rewards.text import WORDS, usual_encoder
from fmrl_jax.runs.files import plain, write_text
from fmrl_jax.runs.folder import ADDED_SETTINGS, RunFolder, open_folder
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import RANGES, check_settings, refuse_idle

SHOWN, MOST_COMPLETIONS = 8, 10**7
_NOT_CONFIGURATION = ("data", "out", "checkpoint_every")
PACKAGES = ("torch", "transformers", "trl", "peft")


@command
def finetune(
    config: FinetuneConfig, data: Iterable[Mapping[str, Any]] | DataFrame | None = None
) -> dict[str, Any]:
    """Train a LoRA adapter, score it on held-out prompts, and write its run folder.

    Args:
        config: The command's flags.
        data: Records in memory, like the lines of the file and in its place; or a DataFrame.

    Returns:
        What ``result.json`` holds. peft loads the ``adapter`` in the folder ``result["out"]``.
    """
    check_settings(
        config, entropy=(0, RANGES["entropy"][1]), rate_after_warm_start=RANGES["learning_rate"]
    )
    _check(config, data is not None)
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    out = None if config.out is None else Path(config.out)
    with Stopwatch() as stopwatch, open_folder(out, "finetune", settings) as folder:
        source, examples = _read(config, data)
        train, test = split_examples(examples, source, config.test_examples, config.data_seed)
        require_extra("finetune", "GRPO and LoRA")
        config = _with_defaults(config, folder, train)
        _check_size(config)
        with redirect_stdout(sys.stderr):  # where the trainers print
            job = TuningJob(config, folder.path, train, test)
            stages = job.stages()
            digest = hashlib.sha256(repr(examples).encode()).hexdigest()
            local = {"model": local_digest(config.model)}
            if config.encoder not in ("auto", WORDS):  # Any folder may have one of these names.
                local["encoder"] = local_digest(config.encoder)
            folder.begin(digest, PACKAGES, fingerprints=local)
            announce(config, [], job.warnings, folder.path)
            (folder.path / "metrics.jsonl").write_text("")
            found = {"before": job.complete("before")}
            finished = job.train(stages[:-1])
            if finished and config.warm_start:
                found["warm_start"] = job.complete("warm_start")
            finished = finished and job.train(stages[-1:])
            if finished:
                job.tuner.save(folder.path / "adapter")
                found["after"] = job.complete("after")
            if config.baseline:
                job.tuner.reset()
                steps = sum(stage.steps for stage in stages)
                if job.train([replace(stages[0], name="baseline", steps=steps, reward=None)]):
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


def _with_defaults(
    config: FinetuneConfig, folder: RunFolder, train: list[Example]
) -> FinetuneConfig:
    """What was left unset, as this release chooses it or as the folder's own did."""
    if config.method == "sft":
        return config
    if config.reward != "oracle":
        encoder = usual_encoder([one.answer for one in train], config.reads)
        config = replace(config, encoder=folder.resolve("encoder", encoder))
    config = replace(config, warm_start=folder.resolve("warm_start", config.steps // 2))
    if not config.warm_start:
        return config
    rate = folder.resolve("rate_after_warm_start", config.learning_rate / 4, config.learning_rate)
    return replace(config, rate_after_warm_start=rate)


def _read(
    config: FinetuneConfig, data: Iterable[Mapping[str, Any]] | DataFrame | None
) -> tuple[str, list[Example]]:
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
    of_grpo = ("warm_start", "rate_after_warm_start", "baseline", "reward", *OF_SAMPLING)
    idle = {
        "--method sft": (*of_grpo, *OF_EMBEDDING) * (config.method == "sft"),
        "--reward oracle": OF_EMBEDDING * (config.reward == "oracle"),
        "--reward identity": ("shrinkage",) * (config.reward == "identity"),
        "--warm-start 0": ("rate_after_warm_start",) * (config.warm_start == 0),
        "--entropy 0": ("entropy_target",) * (config.entropy == 0),
        "your own examples": ("difficulty",) * (not _is_countdown(config)),
    }
    # A program may spell out an earlier release's default, which any case takes.
    unset = [name for name, value in vars(config).items() if value in ADDED_SETTINGS.get(name, ())]
    refuse_idle(
        replace(config, **{name: getattr(FinetuneConfig, name) for name in unset}),
        FinetuneConfig,
        idle,
    )
    if config.method == "grpo" and config.batch_size % config.group_size:
        raise InputError(
            f"--batch-size is {config.batch_size}. Give a multiple of --group-size, which is "
            f"{config.group_size}."
        )


def _check_size(config: FinetuneConfig) -> None:
    """The config has its defaults, so that the warm start counts."""
    if (count := (config.steps + (config.warm_start or 0)) * config.batch_size) > MOST_COMPLETIONS:
        raise InputError(
            f"That makes {count:,} completions, with any warm start; the limit is "
            f"{MOST_COMPLETIONS:,}. Lower --steps."
        )
