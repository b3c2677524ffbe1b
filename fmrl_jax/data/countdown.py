"""Countdown: reach a target by arithmetic that uses each of some numbers once."""

import ast
import operator
import random
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from fmrl_jax.data.examples import Example

DIFFICULTIES = {"easy": (2, 20, "+-*"), "medium": (3, 20, "+-*"), "hard": (4, 100, "+-*/")}
"""How many numbers, the greatest of them, and the operations of the example answers."""
DRAWS, LONGEST = 20_000, 200
_OPERATIONS: Any = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_SIGNS = str.maketrans("×÷−x", "*/-*")  # noqa: RUF001
_SHOWN = ((30, 21), 9, "30 - 21"), ((22, 3), 66, "22 * 3")
"""Solved in each prompt, to show the form. No easy problem has these numbers."""


def solves(answer: str, numbers: Sequence[int], target: int) -> bool:
    """Whether an expression, or an equation that ends in the target, is a solution.

    >>> solves("93 - (78 - 46) = 61", [78, 46, 93], 61), solves("61", [78, 46, 93], 61)
    (True, False)
    """
    expression, equals, result = answer.strip().removesuffix(".").partition("=")
    if equals and result.strip() != str(target):
        return False
    used: list[int] = []
    return value_of(expression, used) == target and sorted(used) == sorted(numbers)


def value_of(expression: str, used: list[int]) -> Fraction | None:
    """The exact value of whole numbers joined by + - * /, if it has one. They go into ``used``."""

    def walk(node: ast.expr) -> Fraction:
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATIONS:
            return _OPERATIONS[type(node.op)](walk(node.left), walk(node.right))
        if not isinstance(node, ast.Constant) or type(node.value) is not int:
            raise SyntaxError
        used.append(node.value)
        return Fraction(node.value)

    text = re.sub(r"(?<=\d)(?=x)", " ", expression.strip()).translate(_SIGNS)
    if (
        len(text) > LONGEST
        or not re.fullmatch(r"[0-9 ()+*/-]+", text)
        or re.search(r"[\d)] *\(", text)
    ):
        return None
    try:
        return walk(ast.parse(text, mode="eval").body)
    except (SyntaxError, ZeroDivisionError):
        return None


def countdown(difficulty: str, seed: int) -> list[Example]:
    """Distinct problems, each with one solution as its example answer."""
    (count, greatest, signs), draw = DIFFICULTIES[difficulty], random.Random(seed)
    problems: dict[Any, Example] = {}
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
