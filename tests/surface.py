"""The public names with their arguments, and the commands with their flags.

``python -m tests.surface`` adds what is new to the record. It never takes anything out.
"""

import dataclasses
import importlib
import inspect
import pkgutil
import typing
from pathlib import Path

from tyro.conf import Positional

import fmrl_jax
from fmrl_jax.cli import COMMANDS
from fmrl_jax.commands.train.config import ALGORITHMS
from tests.unpromised import HELPERS, RECEIVED

ERRORS = (fmrl_jax.InputError, fmrl_jax.DivergedError)
RECORD = Path(__file__).with_name("surface.txt")


def recorded():
    """Each line is a name and its words."""
    lines = RECORD.read_text().splitlines() if RECORD.exists() else []
    return {name: words for name, *words in map(str.split, lines)}


def arguments(function):
    """``name`` is required and ``name=`` is not. After ``*`` they are given by name only."""
    words = []
    for one in inspect.signature(function).parameters.values():
        if one.kind is one.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if one.name != "self" and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            words.append(one.name + "=" * (one.default is not one.empty))
    return words


def current():
    found = {}
    inner = [f"fmrl_jax.{x.name}" for x in pkgutil.iter_modules(fmrl_jax.__path__) if x.ispkg]
    for module in map(importlib.import_module, ["fmrl_jax", *inner]):
        for name in getattr(module, "__all__", ()):
            found |= _entries(f"{module.__name__}.{name}", getattr(module, name))
    for command, config in (COMMANDS | {f"train/{k}": v for k, v in ALGORITHMS.items()}).items():
        found[f"fmrl/{command}"] = [] if command == "train" else _command_words(config)
    return found


def public_callables(package):
    """The functions, constructors and methods that one package promises."""
    module, found = getattr(fmrl_jax, package) if package else fmrl_jax, {}
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value) or value in ERRORS:
            continue
        for path in _entries(name, value):
            member = getattr(value, path.partition(".")[2], None) if "." in path else value
            field = path.partition(".")[2] in getattr(value, "__dataclass_fields__", ())
            if callable(member) and path not in RECEIVED and not field:
                found[path] = member
    return found


def breaks(old, new):
    """What a caller of the old words can no longer do."""

    def parts(words):
        return (words[: words.index("*")] if "*" in words else words), set(words) - {"*"}

    (old_places, old_words), (new_places, new_words) = parts(old), parts(new)
    lost = [f"{x} is gone" for x in sorted(old_words) if not {x, f"{x}="} & new_words]
    lost += [f"{x} is newly required" for x in sorted(new_words - old_words) if x[-1] != "="]
    pairs = zip(old_places, [*new_places, *[""] * len(old_places)], strict=False)
    return lost + [f"{a} moved" for a, b in pairs if a.rstrip("=") != b.rstrip("=")]


def _command_words(config):
    hints, places, flags = typing.get_type_hints(config, include_extras=True), [], []
    for field in dataclasses.fields(config):
        flag, kind = "--" + field.name.replace("_", "-"), hints[field.name]
        optional = "=" * (field.default is not dataclasses.MISSING)
        if Positional in getattr(kind, "__metadata__", ()):
            places.append(field.name.upper() + optional)
        else:
            choices = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()
            flags += [flag + optional, *(f"{flag}:{choice}=" for choice in choices)]
    return [*places, "*", *flags, "--json="]


def _entries(name, value):
    if inspect.ismodule(value) or value in ERRORS:
        return {name: []}
    received = name.rpartition(".")[2] in RECEIVED
    bases = value.__mro__ if inspect.isclass(value) else ()
    hidden = {key for base in bases for key in HELPERS.get(base.__name__, ())}
    # Leaving out an argument that has a place would move those after it.
    words = [] if received else arguments(value)
    named = words.index("*") if "*" in words else len(words)
    found = {name: words[:named] + [x for x in words[named:] if x.rstrip("=") not in hidden]}
    fields = set(getattr(value, "__dataclass_fields__", ()))
    if received:
        found |= {f"{name}.{key}": [] for key in fields - hidden if not key.startswith("_")}
    hidden |= fields
    for base in reversed(bases):
        if base.__module__.startswith("fmrl_jax") and not name.endswith("Config"):
            for key, member in vars(base).items():
                if (key.startswith("_") and key != "__call__") or key in hidden:
                    continue
                if isinstance(member, property):
                    found[f"{name}.{key}"] = []
                elif callable(getattr(value, key)) and key != "replace":
                    found[f"{name}.{key}"] = arguments(getattr(value, key))
    return found


if __name__ == "__main__":
    old = recorded()
    kept = {k: v for k, v in current().items() if k not in old or not breaks(old[k], v)}
    RECORD.write_text("".join(f"{' '.join([k, *v])}\n" for k, v in sorted((old | kept).items())))
