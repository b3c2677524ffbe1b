"""The checker of Countdown. It parses arithmetic, and runs nothing."""

import ast
import operator
import re
from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction

LONGEST = 200
_OPERATIONS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_SIGNS = str.maketrans("×÷−x", "*/-*")  # noqa: RUF001


def solves(answer: str, numbers: Sequence[int], target: int) -> bool:
    """Whether an expression, or an equation that ends in the target, is a solution.

    >>> solves("93 - (78 - 46) = 61", [78, 46, 93], 61), solves("61", [78, 46, 93], 61)
    (True, False)
    """
    expression, equals, result = answer.strip().removesuffix(".").partition("=")
    if equals and result.strip() != str(target):
        return False
    used: list[int] = []
    return value_of(expression, used) == target and Counter(map(str, used)) == Counter(
        map(str, numbers)
    )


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
