"""Sweeps over the algorithms of ``train``, each of which has settings of its own."""

from collections.abc import Collection
from dataclasses import fields, make_dataclass
from typing import Any, Literal

from fmrl_jax.commands.train.config import ALGORITHMS, TrainConfig
from fmrl_jax.errors import InputError
from fmrl_jax.settings import check_settings

ALGORITHM = "algorithm"


def sweepable(config: Any) -> list[type]:
    """The classes whose fields a config's sweep may name: its own, and other algorithms'."""
    if not isinstance(config, TrainConfig) or not isinstance(config, tuple(ALGORITHMS.values())):
        return [type(config)]
    choice = make_dataclass("Choice", [(ALGORITHM, Literal[tuple(ALGORITHMS)])])
    return [type(config), choice, *ALGORITHMS.values()]


def settings_of(algorithm: str) -> set[str]:
    return {field.name for field in fields(ALGORITHMS[algorithm])}


def with_algorithm(config: Any, algorithm: str | None) -> Any:
    """The config of another algorithm, with those of the given flags that it has too."""
    if algorithm is None:
        return config
    shared = _given(config).keys() & settings_of(algorithm) | {"task"}
    check_settings(other := ALGORITHMS[algorithm](**{x: getattr(config, x) for x in shared}))
    return other


def refuse_unused(config: Any, swept: Collection[str], algorithms: Collection[str]) -> None:
    """Refuse a flag or a swept setting that none of the algorithms has."""
    known = {ALGORITHM}.union(*map(settings_of, algorithms))
    for name in (*swept, *_given(config)):
        if name not in known:
            what = f"--sweep cannot vary {name}, which" if name in swept else f"`{name}`"
            raise InputError(f"{what} does not apply to {' or '.join(algorithms)}. Leave it out.")


def _given(config: Any) -> dict[str, Any]:
    values = {field: getattr(config, field.name) for field in fields(config)}
    return {field.name: value for field, value in values.items() if value != field.default}
