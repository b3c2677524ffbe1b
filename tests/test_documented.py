"""A public function can be called without reading its body."""

import ast
import inspect
import itertools
import re
from typing import Any

import pytest

import fmrl_jax
from tests.surface import public_callables

PACKAGES = [name for name in fmrl_jax.__all__ if inspect.ismodule(getattr(fmrl_jax, name))]


def described_fields(cls):
    body = ast.parse(inspect.getsource(cls)).body[0].body
    pairs = itertools.pairwise(body)
    return [a.target.id for a, b in pairs if isinstance(a, ast.AnnAssign) and type(b) is ast.Expr]


def faults(value):
    """What the docstring and the annotations of a function or a class leave unsaid."""
    text, signature = inspect.getdoc(value) or "", inspect.signature(value)
    given = [one for one in signature.parameters.values() if one.name != "self"]
    hints = {one.name: one.annotation for one in given}
    if inspect.isclass(value):
        # A field may have its own docstring, in any base class.
        ours = [base for base in value.__mro__ if base.__module__.startswith("fmrl_jax")]
        text += "".join(f"\n{name}: " for base in ours for name in described_fields(base))
        text += "\n".join(base.__doc__ or "" for base in ours)
        hints = {} if getattr(value, "_is_protocol", False) else hints
    found = [f"{x} is not described" for x in hints if not re.search(rf"^\W*{x}: ", text, re.M)]
    if not inspect.isclass(value):
        hints["the result"] = signature.return_annotation
        if signature.return_annotation is not None and not re.search("Returns:|Yields:", text):
            found.append("the result is not described")
    # Only JSON is Any: a result object, or columns by name.
    vague = re.compile(r"(?<!\[str, )(?<!\[str, typing\.)\bAny\b")
    return found + [f"{name} is Any" for name, hint in hints.items() if vague.search(str(hint))]


@pytest.mark.parametrize("package", ["", *PACKAGES])
def test_arguments_and_results_are_described_and_typed(package):
    found = {name: faults(value) for name, value in public_callables(package).items()}
    assert found
    if lines := [f"{name}: {', '.join(x)}" for name, x in found.items() if x]:
        pytest.fail("\n".join(lines), pytrace=False)


def test_what_counts_as_a_fault():
    def vague(rows: Any, count: int) -> int:
        """Args:
        rows: Some.
        """

    assert faults(vague) == ["count is not described", "the result is not described", "rows is Any"]
