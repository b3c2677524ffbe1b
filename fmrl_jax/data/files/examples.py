"""Prompts with example answers, from JSON Lines or a table."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from fmrl_jax.data.arithmetic import solves
from fmrl_jax.data.files import parquet
from fmrl_jax.data.files.dataframes import DataFrame, is_dataframe, records_of
from fmrl_jax.data.files.sources import TABLE_SUFFIXES, read_table
from fmrl_jax.data.files.sql import fetch_records, refusing_damage
from fmrl_jax.data.files.tables import fold, listed
from fmrl_jax.errors import InputError

PROMPTS = ("prompt", "question", "instruction", "problem", "input")
ANSWERS = ("answer", "completion", "response", "output", "solution")
MOST_BYTES = 2**30
FEWEST_PROMPTS = 4
JOINED = ("context", "input")
_READ = {*PROMPTS, *ANSWERS, *JOINED, "messages", "system", "numbers", "nums", "target", "id"}
_BRACED = r"(?:[^{}]|\{" * 6 + r"[^{}]*" + r"\})*" * 6
_MARKS = {
    "tags": re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL | re.IGNORECASE),
    "box": re.compile(rf"\\boxed\{{({_BRACED})\}}"),
    "hashes": re.compile(r"#### *(.+)\s*\Z"),
    "code": re.compile(r"```\w*\n((?:(?!```).)*)```\s*\Z", re.DOTALL),
}


@dataclass(frozen=True)
class Example:
    """A prompt and one right answer to it."""

    messages: tuple[dict[str, str], ...]
    """The chat up to the answer."""
    answer: str
    numbers: tuple[int, ...] = ()
    target: int = 0
    """With the numbers, a Countdown problem, for which any right equation counts."""
    unread: tuple[str, ...] = ()
    """The record's other fields."""


def marked_answer(text: str) -> tuple[str, str | None]:
    r"""A completion's final answer, and what marks it. Unmarked, it is the last line.

    >>> marked_answer("So 2 + 2.\n<answer> 4 </answer>"), marked_answer("Let me see.\n4\n")
    (('4', 'tags'), ('4', None))
    """
    for mark, pattern in _MARKS.items():
        if found := pattern.findall(text):
            return found[-1].strip(), mark
    return text.strip().rpartition("\n")[2].strip(), None


def load_examples(path: Path) -> list[Example]:
    """A prompt and an answer, or a chat's ``messages``, in each JSON line or row of a table."""
    try:
        if (size := path.stat().st_size) > MOST_BYTES:
            raise InputError(f"{path} has {size:,} bytes; the limit is {MOST_BYTES:,}. Use a part.")
        if path.suffix.lower() in TABLE_SUFFIXES and not _starts_as_json(path):
            return [_example(f"{path}, {row},", record) for row, record in _table_records(path)]
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror}). Name a JSONL file, a table, or countdown."
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as JSON Lines in UTF-8.") from error
    examples = []
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                examples.append(_example(f"{path}, line {number},", json.loads(line)))
            except (json.JSONDecodeError, RecursionError) as error:
                raise InputError(
                    f"{path}, line {number}, is not JSON. Put one whole object on each line, as "
                    'in {"prompt": "2 + 2?", "answer": "4"}'
                ) from error
    return examples


def examples_of(records: Iterable[object] | DataFrame) -> list[Example]:
    """The same from records in memory, or from the rows of a DataFrame."""
    rows = records_of(records) if is_dataframe(records) else cast(Iterable[object], records)
    return [_example(f"Example {index}", record) for index, record in enumerate(rows)]


def split_examples(
    examples: Sequence[Example], source: str, most: int, seed: int
) -> tuple[list[Example], list[list[Example]]]:
    """Those to train on, and the examples of each held-out prompt: a fifth, or ``most``."""
    groups: dict[str, list[Example]] = {}
    for example in examples:
        prompt = " ".join(message["content"] for message in example.messages)
        groups.setdefault(" ".join(fold(prompt).split()), []).append(example)
    if len(groups) < FEWEST_PROMPTS:
        raise InputError(
            f"{source} has {len(groups)} different prompts. Give {FEWEST_PROMPTS} or more."
        )
    ordered = list(groups.values())
    shuffled = [ordered[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    count = min(most, max(len(groups) // 5, 1))
    return [one for group in shuffled[count:] for one in group], shuffled[:count]


def _starts_as_json(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1000).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def _table_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row's name and cells. They stay as written, since NA or 007 may be the answer."""
    if path.suffix.lower() in parquet.SUFFIXES:
        with refusing_damage(path):
            records = fetch_records(path)
    else:
        table = read_table(path, [*PROMPTS, *ANSWERS])
        texts = {name: table.read_texts(place) for place, name in enumerate(table.names) if name}
        records = [dict(zip(texts, row, strict=True)) for row in zip(*texts.values(), strict=True)]
    return ((f"example {number}", record) for number, record in enumerate(records, start=1))


def _example(where: str, record: object) -> Example:
    if not isinstance(record, Mapping):
        raise InputError(f"{where} is no object. Give one with a prompt and an answer.")
    fields = {fold(str(key)): value for key, value in record.items() if value not in (None, "")}
    prompt, answer = (
        next((fields[k] for k in keys if k in fields), None) for keys in (PROMPTS, ANSWERS)
    )
    if isinstance(prompt, str):
        more = (str(fields[key]) for key in JOINED if fields.get(key, prompt) != prompt)
        prompt = "\n\n".join([prompt, *more])
    if "messages" in fields:
        prompt = _messages(where, fields["messages"])
        if prompt[-1]["role"] == "assistant":
            prompt, answer = prompt[:-1], prompt[-1]["content"]
    if isinstance(answer, list):
        answer = _messages(where, answer)[-1]["content"]
    if not prompt or not isinstance(answer, str | int | float) or not str(answer).strip():
        raise InputError(
            f"{where} lacks {'an answer' if prompt else 'a prompt'}; it has {listed([*fields])}. "
            "Give 'prompt' and 'answer', or 'messages' that end with the assistant's."
        )
    chat = prompt if isinstance(prompt, list) else [{"role": "user", "content": str(prompt)}]
    chat = [{"role": "system", "content": str(fields.get("system"))}] * ("system" in fields) + chat
    messages, unread = tuple(_messages(where, chat)), tuple(sorted(set(fields) - _READ))
    if re.search("[\ud800-\udfff]", "".join([str(answer), *(x["content"] for x in messages)])):
        raise InputError(f"{where} holds half of a character, such as a cut emoji. Remove it.")
    numbers, target = fields.get("numbers", fields.get("nums")), fields.get("target", "")
    if isinstance(numbers, list) and solves(marked_answer(str(answer))[0], numbers, target):
        return Example(messages, str(answer), tuple(map(int, numbers)), int(target), unread)
    return Example(messages, str(answer), unread=unread)


def _messages(where: str, messages: Any) -> list[dict[str, str]]:
    try:
        folded = [{fold(key): value for key, value in one.items()} for one in messages]
        found = [{"role": fold(one["role"]), "content": one["content"]} for one in folded]
    except (AttributeError, KeyError, TypeError):
        found = []
    if not found or not all(isinstance(one["content"], str) for one in found):
        raise InputError(f"{where} has no usable chat. Give each message a role and a content.")
    return found
