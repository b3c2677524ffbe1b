"""Where a command meets the library: its arguments are shown as flags, and objects get names."""

import os
from collections.abc import Callable
from dataclasses import fields, replace
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from fmrl_jax.errors import InputError, as_flags
from fmrl_jax.registry import Given
from fmrl_jax.runs.progress import say
from fmrl_jax.settings import freeze, local_path

Function = TypeVar("Function", bound=Callable[..., dict[str, Any]])

_TAKE_OBJECTS = ("task", "sources", "network")
_PATHS = ("out", "folder", "folders", "policy", "against", "init")
_MAY_BE_FOLDERS = ("model", "models")


def command(function: Function) -> Function:
    """Makes a function of a config into a command.

    Its refusals name flags in place of arguments. A task or network in the config may be an
    object, which reaches the function as a ``Given`` name.
    """

    @wraps(function)
    def run(config: Any, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        names = [field.name for field in fields(config)]
        try:
            named = {name: _named(getattr(config, name)) for name in _TAKE_OBJECTS if name in names}
            freeze(config := replace(config, **named))
            _refuse_urls(config)
            return function(config, *arguments, **keywords)
        except InputError as error:
            error.args = (as_flags(str(error), names),)
            raise

    return cast(Function, run)


def announce(config: Any, notes: list[str], warnings: list[str], folder: Path) -> None:
    """What a person should know before the work starts."""
    for line in (*notes, *(f"Warning: {text}" for text in warnings)):
        say(as_flags(line, vars(config)))
    say(f"Writing to {folder}")


def _refuse_urls(config: Any) -> None:
    """Of outputs and run folders. A model's name, such as ``tsfm:/models/a``, may look like one."""
    for name in (*_PATHS, *_MAY_BE_FOLDERS):
        value = vars(config).get(name)
        for one in value if isinstance(value, tuple) else [value]:
            if isinstance(one, os.PathLike) or (
                isinstance(one, str) and (name in _PATHS or "://" in one)
            ):
                local_path("The run folder" if name.startswith("folder") else f"`{name}`", one)


def _named(value: Any) -> Any:
    if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
        return tuple(map(_named, value))
    return value if value is None or isinstance(value, str | os.PathLike) else Given(value)
