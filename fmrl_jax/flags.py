"""A config's fields as the flags of a command, with their help."""

import ast
import inspect
from dataclasses import field, fields, make_dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import tyro

from fmrl_jax.errors import as_flags

_METAVARS: dict[Any, str] = {
    int | None: "N",
    float | None: "X",
    tuple[int, ...]: "N [N ...]",
    tuple[float, ...]: "X [X ...]",
}
_JSON = Annotated[
    bool, tyro.conf.arg(help="Print only the result object on stdout.", help_behavior_hint="")
]


def without_flags(name: str, config: Any) -> type:
    """A command as the list of commands shows it, which is far quicker to build."""
    return make_dataclass(name, [], namespace={"__doc__": config.__doc__.split("\n")[0]})


def with_flags(name: str, config: Any) -> type:
    """The config with ``--json``, and with help that fits any width and shows no empty default."""
    hints, texts = get_type_hints(config, include_extras=True), _field_docstrings(config)
    flags: list[Any] = []
    for one in fields(config):
        empty = one.default is False or one.default in (None, (), "")
        shown = tyro.conf.arg(
            help=as_flags(texts.get(one.name, ""), hints),
            help_behavior_hint="" if empty else None,
            metavar=_metavar(hints[one.name]),
        )
        flags.append((one.name, Annotated[hints[one.name], shown], field(default=one.default)))
    flags.append(("json", _JSON, field(default=False)))
    return make_dataclass(name, flags, namespace={"__doc__": config.__doc__}, kw_only=True)


def _metavar(hint: Any) -> str | None:
    """What stands for a flag's value, where tyro would offer None or name a type."""
    if get_origin(hint) is Union and get_origin(choices := get_args(hint)[0]) is Literal:
        return "{" + ",".join(map(str, get_args(choices))) + "}"
    return _METAVARS.get(hint)


def _field_docstrings(config: type) -> dict[str, str]:
    texts = {}
    for base in reversed(config.__mro__[:-1]):
        for pair in pairwise(_classes(inspect.getfile(base))[base.__name__].body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    texts[name] = " ".join(text.split())
    return texts


@cache
def _classes(file: str) -> dict[str, ast.ClassDef]:
    tree = ast.parse(Path(file).read_bytes())
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
