"""The name and the values of a swept setting, as typed in a term or in a TOML file."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from fmrl_jax.commands.common.config import SweepConfig
from fmrl_jax.errors import InputError
from fmrl_jax.settings import RANGES, check_range

_FIXED = {"seed", "seeds", "sweep", "out", "checkpoint_every"} | {
    field.name for field in fields(SweepConfig)
}
_ALIASES = {"source": "sources", "task": "sources", "file": "sources"}
_TRUTHS = {"true": True, "on": True, "false": False, "off": False}
_KINDS = {int: "whole numbers", float: "numbers", bool: "true or false"}


@cache
def _hints(config: type) -> dict[str, Any]:
    return {k: v for k, v in get_type_hints(config).items() if k not in {*_FIXED, "_"}}


@dataclass(frozen=True)
class Setting:
    """A field of a config."""

    name: str
    kind: Any
    """That of one value: a type, or a ``Literal``."""
    several: bool

    @classmethod
    def of(cls, configs: Sequence[type], typed: str) -> "Setting":
        """That of the first of these classes that has it."""
        hints = ChainMap(*map(_hints, configs))
        name = typed.strip().lower().replace("-", "_")
        if (name := name if name in hints else _ALIASES.get(name, name)) not in hints:
            own = ", ".join(sorted(_hints(configs[0])))
            raise InputError(f"--sweep cannot vary {typed!r}. Choose from {own}.")
        hint = hints[name]
        plain = get_origin(hint) in (None, Literal)
        return cls(name, hint if plain else get_args(hint)[0], get_origin(hint) is tuple)

    def read(self, value: Any) -> Any:
        """In text, an x joins several numbers: 64x64."""
        if not self.several:
            return self._one(value)
        if not isinstance(value, list):
            value = str(value).lower().split("x") if self.kind in (int, float) else [value]
        return tuple(map(self._one, value))

    def _one(self, value: Any) -> Any:
        text = str(value).strip()
        if get_origin(self.kind) is Literal:
            if text.lower() not in (choices := get_args(self.kind)):
                raise self._refusal(value, " or ".join(choices))
            return text.lower()
        if self.kind in (str, Path):
            if not text or isinstance(value, list | dict):
                raise self._refusal(value, "names")
            return text
        try:
            number = _TRUTHS[text.lower()] if self.kind is bool else float(text)
        except (KeyError, ValueError):
            raise self._refusal(value, _KINDS[self.kind]) from None
        if self.name in RANGES:
            check_range(f"--sweep {self.name}", number, *RANGES[self.name])
        if self.kind is int and number % 1 != 0:
            raise self._refusal(value, _KINDS[int])
        return self.kind(number)

    def _refusal(self, value: Any, wanted: str) -> InputError:
        return InputError(
            f"--sweep {self.name} has the value {value!r}. Give {wanted}, as in {self.name}=A,B."
        )
