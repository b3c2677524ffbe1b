"""Countdown: reach a target by arithmetic that uses each of some numbers once."""

import random
from collections.abc import Sequence

from fmrl_jax.data.arithmetic import value_of
from fmrl_jax.data.files.examples import Example

DIFFICULTIES = {"easy": (2, 20, "+-*"), "medium": (3, 20, "+-*"), "hard": (4, 100, "+-*/")}
"""How many numbers, the greatest of them, and the operations of the example answers."""
DRAWS = 20_000
_SHOWN = ((30, 21), 9, "30 - 21"), ((22, 3), 66, "22 * 3")
"""Solved in each prompt, to show the form. No easy problem has these numbers."""


def countdown(difficulty: str, seed: int) -> list[Example]:
    """Distinct problems, each with one solution as its example answer."""
    (count, greatest, signs), draw = DIFFICULTIES[difficulty], random.Random(seed)
    problems: dict[tuple[tuple[int, ...], int], Example] = {}
    for _ in range(DRAWS):
        numbers = draw.sample(range(1, greatest + 1), count)
        terms = [str(number) for number in numbers]
        while len(terms) > 1:
            at = draw.randrange(len(terms) - 1)
            terms[at : at + 2] = [f"({terms[at]} {draw.choice(signs)} {terms[at + 1]})"]
        value = value_of(answer := terms[0][1:-1], [])
        if value is not None and value.denominator == 1 and 0 < value < 1000:
            shown = tuple(sorted(numbers, reverse=True))
            # One problem for each set of numbers and target, so that none can be held out and seen.
            key = shown, int(value)
            problems.setdefault(key, Example(_chat(*key), answer, *key))
    return list(problems.values())


def _chat(numbers: Sequence[int], target: int) -> tuple[dict[str, str], ...]:
    def ask(numbers: Sequence[int], target: int) -> tuple[str, str]:
        return "user", f"Make {target} from {', '.join(map(str, numbers))}"

    turns = [("system", "Use + - * / and each number once.")]
    for *problem, answer in _SHOWN:
        turns += [ask(*problem), ("assistant", answer)]  # type: ignore[arg-type]
    return tuple({"role": role, "content": text} for role, text in (*turns, ask(numbers, target)))
