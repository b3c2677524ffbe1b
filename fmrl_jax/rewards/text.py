"""Rewards of a language model's completions, as the functions that TRL's ``GRPOTrainer`` takes."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from fmrl_jax.data.arithmetic import solves
from fmrl_jax.data.files.examples import marked_answer
from fmrl_jax.errors import InputError
from fmrl_jax.pretrained.text_encoder import TextEncoder
from fmrl_jax.rewards.closed_forms import heuristic_reward
from fmrl_jax.rewards.models import QuadraticReward

Completion: TypeAlias = str | list[Mapping[str, str]]
"""A text or, as TRL gives the completion of a chat, a list of messages."""
FITTED_ANSWERS, MOST_WORDS, SHORT_ANSWER = 2048, 1024, 8
WORDS = "words"
"""The name of the embedding that counts words."""


def text_reward(
    answers: Sequence[str],
    encoder: str | os.PathLike[str] = "auto",
    *,
    learned: bool = True,
    reads: Literal["answer", "completion"] = "answer",
    shrinkage: float = 0.1,
    format_penalty: float = 0.0,
    column: str = "answer",
) -> Callable[..., list[float]]:
    """A reward for being near the example answer, in the space of a text encoder.

    Args:
        answers: The example answers of the training data.
        encoder: A name on Hugging Face, or a folder. Or ``"words"``, which embeds a text as the
            counts of its words, numbers and signs, in any order. ``"auto"`` is that for short
            answers, and otherwise MiniLM.
        learned: Whether U comes from the answers' covariance, or is the identity.
        reads: Whether the final answer of each text is embedded, or all of it.
        shrinkage: The share of an isotropic covariance that is mixed in. At 1, the distance is
            a multiple of the identity's.
        format_penalty: Taken from a completion whose final answer is not marked as the example's
            is, or has a character that no example's has.
        column: The data set's column of example answers.

    Returns:
        A function ``(completions, **columns)`` that gives each completion's reward.
    """
    if not len(answers) or reads not in ("answer", "completion") or not 0 < shrinkage <= 1:
        raise InputError(
            'text_reward needs some `answers`, `reads="answer"` or "completion", and a `shrinkage` '
            "above 0 and up to 1."
        )
    texts = [_text(answer) for answer in answers]
    alphabet = {letter for text in texts for letter in marked_answer(text)[0]}

    encoder = usual_encoder(texts, reads) if encoder == "auto" else encoder
    model = _WordCounts(_read(texts, reads)) if encoder == WORDS else TextEncoder(encoder)

    # The accelerator's memory is the language model's.
    with jax.default_device(host := jax.local_devices(backend="cpu")[0]):
        fitted = texts[:: -(-len(texts) // FITTED_ANSWERS)] if learned else texts[:1]
        found = model.encode(_read(fitted, reads))
        quadratic = QuadraticReward.of(np.eye(found.shape[1]), "isotropic")
        if learned and np.ptp(found, axis=0).any():
            quadratic = heuristic_reward(found, shrinkage=shrinkage)

    def distance_rewards(ours: list[str], theirs: list[str]) -> list[float]:
        if isinstance(model, TextEncoder):
            return jax.vmap(quadratic)(*jnp.split(model.encode(ours + theirs), 2)).tolist()
        errors = jnp.asarray(np.array(list(map(model.difference, ours, theirs))))
        # Counts have no bound, and one rambling text would drown its group.
        return [x / (1 - x) for x in jax.vmap(quadratic)(errors, jnp.zeros_like(errors)).tolist()]

    def ill_formed(completion: str, example: str) -> bool:
        answer, mark = marked_answer(completion)
        return not answer or mark != marked_answer(example)[1] or not alphabet.issuperset(answer)

    def embedding_reward(
        completions: Sequence[Completion], **columns: Sequence[Completion]
    ) -> list[float]:
        if column not in columns:
            raise InputError(
                f"The data set has no column '{column}'. Name its answers by `column`."
            )
        ours, theirs = ([_text(x) for x in part] for part in (completions, columns[column]))
        if len(ours) != len(theirs):
            raise InputError(
                f"There are {len(ours):,} completions and {len(theirs):,} rows in '{column}'. Give "
                "each completion its example answer."
            )
        with jax.default_device(host):
            rewards = distance_rewards(_read(ours, reads), _read(theirs, reads))
        faults = map(ill_formed, ours, theirs)
        return [x - format_penalty * fault for x, fault in zip(rewards, faults, strict=True)]

    return embedding_reward


def oracle_reward(
    completions: Sequence[Completion], answer: Sequence[str], **columns: object
) -> list[float]:
    """1 for a right final answer, and otherwise 0.

    Where a row has ``numbers`` and a ``target``, that is any solution of its Countdown problem.
    Elsewhere it is the example's own, whatever its letter case, spacing or last full stop.

    Args:
        completions: The model's texts, or its chats' messages.
        answer: The example answer for each.
        **columns: The data set's other columns. Only ``numbers`` and ``target`` are read.

    Returns:
        Each completion's reward.
    """
    problems: dict[str, Any] = columns

    def plain(text: str) -> str:
        return " ".join(text.casefold().split()).removesuffix(".")

    def right(row: int) -> bool:
        found = marked_answer(_text(completions[row]))[0]
        if "numbers" in problems and problems["numbers"][row]:
            return solves(found, problems["numbers"][row], problems["target"][row])
        return plain(found) == plain(marked_answer(_text(answer[row]))[0])

    return [float(right(row)) for row in range(len(completions))]


def usual_encoder(answers: Sequence[str], reads: str) -> str:
    """Counts of words tell ``3 + 4`` from ``3 - 4`` well, but know no synonym and no order."""
    words = [_words(text) for text in _read(answers, reads)]
    short = np.median(list(map(len, words))) <= SHORT_ANSWER
    return WORDS if short and len(set().union(*words)) <= MOST_WORDS else str(TextEncoder.name)


def _read(texts: Sequence[str], reads: str) -> list[str]:
    return [marked_answer(text)[0] if reads == "answer" else text for text in texts]


class _WordCounts:
    """Counts each of the examples' commonest words. All others share the last place."""

    def __init__(self, examples: Sequence[str]) -> None:
        common = Counter(word for text in examples for word in _words(text)).most_common(MOST_WORDS)
        self._places = {word: place for place, (word, _) in enumerate(common)}

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([self.difference(text, "") for text in texts])

    def difference(self, text: str, example: str) -> np.ndarray:
        """In the last place, a word that is missing and one that is extra do not cancel."""
        surplus, found = Counter(_words(text)), np.zeros(len(self._places) + 1, np.float32)
        surplus.subtract(_words(example))
        for word, count in surplus.items():
            found[self._places.get(word, -1)] += count if word in self._places else abs(count)
        return found


def _words(text: str) -> list[str]:
    return re.findall(r"\w+|\S", text.casefold())


def _text(completion: Completion) -> str:
    return (completion[-1]["content"] or "") if isinstance(completion, list) else str(completion)
