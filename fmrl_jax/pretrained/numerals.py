"""How a tokenizer spells numbers, and how a series becomes such numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from fmrl_jax.errors import InputError

SEPARATORS = (" ", ",")
HEADROOM = 0.15
"""The share of the numbers, at each end, that is left for values outside the context's range."""


@dataclass(frozen=True, eq=False)
class Numerals:
    """The numbers with some count of digits, from the least up, as tokens.

    A *bin* is a place in that list. After the separator's tokens a number is one token, or a *stem*
    and a last token. Either way, the bins form a grid of stems by last tokens.
    """

    least: int
    separator: str
    opening: Int[np.ndarray, " opening"]
    """What comes before the first number."""
    spellings: Int[np.ndarray, "bins width"]
    """Each number's tokens, followed by those of the separator."""
    stems: Int[np.ndarray, " stems"]
    """Empty where each number is one token."""
    endings: Int[np.ndarray, " endings"]

    @classmethod
    def of(cls, tokenizer: Any, digits: int, name: str) -> "Numerals":
        """The shortest spelling that holds for every number, wherever in a prompt it stands."""
        found = [_spell(tokenizer, digits, separator) for separator in SEPARATORS]
        usable = [numerals for numerals in found if numerals is not None]
        if not usable:
            remedy = "Use 2 digits." if digits != 2 else "Choose another model."
            raise InputError(
                f"The tokenizer of {name} does not spell all numbers of {digits} digits alike, in "
                f"one token or in two. {remedy}"
            )
        return min(usable, key=lambda numerals: numerals.spellings.shape[1])

    @property
    def bins(self) -> int:
        return len(self.spellings)

    def length(self, values: int) -> int:
        """The tokens in a prompt of this many values."""
        return len(self.opening) + values * self.spellings.shape[1]

    def spell(self, bins: Int[np.ndarray, "*batch values"]) -> Int[np.ndarray, "*batch tokens"]:
        """Prompts that end just where the next number begins."""
        opening = np.broadcast_to(self.opening, (*bins.shape[:-1], len(self.opening)))
        return np.concatenate([opening, self.spellings[bins].reshape(*bins.shape[:-1], -1)], -1)


def _spell(tokenizer: Any, digits: int, separator: str) -> Numerals | None:
    def encode(numbers: Any) -> list[int]:
        text = "".join(f"{separator}{number}" for number in numbers)
        return tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    # No number starts with a zero, which tokenizers and models treat as another kind of thing.
    numbers = np.arange(10 ** (digits - 1), 10**digits)
    anchor = encode(numbers[:1])
    pieces = [encode([numbers[0], number])[len(anchor) :] for number in numbers]
    if len({len(piece) for piece in pieces}) > 1 or len(set(map(tuple, pieces))) < len(pieces):
        return None
    table = np.array(pieces)
    if encode([numbers[0], *numbers[::-1]]) != anchor + table[::-1].ravel().tolist():
        return None
    lead = int((table != table[0]).any(axis=0).argmax())  # the separator's own tokens
    own = table[:, lead:]
    stems = np.array(list(dict.fromkeys(own[:, 0])) if own.shape[1] > 1 else [], int)
    endings = own[: len(own) // max(len(stems), 1), -1]
    if len(stems) and own.tolist() != [[stem, last] for stem in stems for last in endings]:
        return None
    first = tokenizer("1")["input_ids"][:1]
    start = first if first == [tokenizer.bos_token_id] else []
    opening = np.array(start + anchor[: len(anchor) - own.shape[1]], int)
    return Numerals(int(numbers[0]), separator, opening, np.roll(table, -lead, 1), stems, endings)


@dataclass(frozen=True)
class Ruler:
    """Measures series in bins. Its two fields broadcast against the values."""

    origin: Any
    width: Any
    bins: int

    @classmethod
    def fit(cls, context: Float[np.ndarray | Array, "*batch values"], bins: int) -> "Ruler":
        """The ruler that puts each context's range in the middle of the bins."""
        xp: Any = context.__array_namespace__()
        low, high = xp.min(context, axis=-1, keepdims=True), xp.max(context, axis=-1, keepdims=True)
        margin = cls.margin_of(bins)
        width = (high - low) / (bins - 1 - 2 * margin)
        return cls(low - margin * width, width, bins)

    @staticmethod
    def margin_of(bins: int) -> int:
        """The bins at each end that lie outside the context's range."""
        return round(HEADROOM * bins)

    def nearest(self, values: Any) -> Any:
        """The bin of each value. One past the headroom takes the outermost bin."""
        xp = values.__array_namespace__()
        places = (values - self.origin) / xp.where(self.width > 0, self.width, 1)
        return xp.clip(xp.round(xp.nan_to_num(places)), 0, self.bins - 1).astype(int)

    def value(self, places: Any) -> Any:
        return self.origin + self.width * places
