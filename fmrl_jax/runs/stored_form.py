"""A model as JSON and named arrays, and back. It names only what the registry knows."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Mapping
from typing import Any, Protocol, Self

import jax
import numpy as np

from fmrl_jax.capabilities import follows
from fmrl_jax.errors import InputError
from fmrl_jax.pretrained.series_model import OwnFamily, SeriesModel
from fmrl_jax.registry import CLASSES, FUNCTIONS, Given

OWN = "own"
"""Stands for a function of the user's, which is not stored."""
WEIGHTS_ONLY = "weights_only"
"""A reader that is given this leaves out the user's goal, which its caller has no use for."""
_GOAL = ("reward_fn", "done_fn")


class HoldsNetwork(Protocol):
    """A class that says itself what to store of it, because it holds a network's code."""

    def to_stored(self) -> dict[str, Any]: ...

    @classmethod
    def from_stored(cls, fields: dict[str, Any], network: object) -> Self: ...


class HoldsGoal(Protocol):
    """A policy that was trained for its reward and terminations, and so cannot take others."""

    def trained_goal(self) -> list[list[float] | None] | None:
        """For each of the two functions, some numbers that it computes."""


class Writer:
    """Describes values, and collects their arrays. What several values share is kept once."""

    def __init__(self) -> None:
        self._arrays: dict[int, tuple[str, Any]] = {}

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(array) for name, array in self._arrays.values()}

    def describe(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self._array(value)
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if dataclasses.is_dataclass(value) and (name := CLASSES.name_of(type(value))):
            given = [field.name for field in dataclasses.fields(value) if field.init]
            fields = {x: getattr(value, x) for x in given}
            stored = value.to_stored() if follows(value, HoldsNetwork) else fields
            goal = {"goal": value.trained_goal()} if follows(value, HoldsGoal) else {}
            return {"class": name, **self.describe(stored), **goal}
        if type(value) is dict:
            if all(isinstance(key, str) for key in value):
                return {"fields": {name: self.describe(item) for name, item in value.items()}}
            return {"items": self.describe(tuple(value.items()))}
        if type(value) in (tuple, list):
            items = list(map(self.describe, value))
            return items if isinstance(value, tuple) else {"list": items}
        if type(value) is functools.partial and FUNCTIONS.name_of(value.func):
            return {"partial": self.describe((value.func, value.args, value.keywords))}
        if callable(value) and (name := FUNCTIONS.name_of(value)):
            return {"function": name}
        if callable(value) and jax.tree_util.all_leaves([value]):
            return {"function": OWN}
        return {"own": str(Given(value))}

    def _array(self, value: Any) -> Any:
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            kind = str(jax.random.key_impl(value))
            return {"key": self._array(jax.random.key_data(value)), "kind": kind}
        if value.dtype.kind in "OSUMm":
            raise InputError(f"An array of {value.dtype} cannot be stored. Keep numbers only.")
        if not value.size:  # Orbax refuses an array without elements.
            return {"empty": value.shape, "dtype": value.dtype.name}
        name, _ = self._arrays.setdefault(id(value), (f"array_{len(self._arrays)}", value))
        return {"array": name}


@dataclasses.dataclass(frozen=True)
class Reader:
    """Builds values from their descriptions. ``given`` is the code that the caller supplies."""

    arrays: Mapping[str, np.ndarray]
    given: Mapping[str, Any]
    _used: set[str] = dataclasses.field(default_factory=set)

    def unused_goal(self) -> list[str]:
        """The functions of a goal that were given, and that nothing built so far has taken."""
        return [x for x in _GOAL if self.given.get(x) is not None and x not in self._used]

    def build(self, description: Any) -> Any:
        match description:
            case list(items):
                return tuple(map(self.build, items))
            case {"list": items}:
                return list(self.build(items))
            case {"items": pairs}:
                return dict(self.build(pairs))
            case {"array": name}:
                return self.arrays[name]
            case {"empty": shape, "dtype": dtype}:
                return np.zeros(shape, dtype)
            case {"key": bits, "kind": kind}:
                return jax.random.wrap_key_data(self.build(bits), impl=kind)
            case {"float": text}:
                return float(text)
            case {"partial": parts}:
                function, arguments, keywords = self.build(parts)
                return functools.partial(function, *arguments, **keywords)
            case {"function": name} if name in FUNCTIONS:
                return FUNCTIONS[name]
            case {"class": name, "fields": fields} if name in CLASSES:
                found = self._instance(CLASSES[name], fields)
                if name == "filtered-actor":  # Its simulation only filters.
                    self._used.difference_update(_GOAL)
                if follows(found, HoldsGoal):
                    self._check_goal(found, description.get("goal"))
                return found
            case {"function": name} | {"class": name} | {"own": name}:
                raise InputError(
                    f"This model holds {'a function' if name == OWN else name}, which is your own "
                    "code, and a folder stores none. Pass `like`, a model of the same structure, "
                    "or as `model` the one that a policy plans in; or name that code with "
                    "fmrl_jax.register before saving and loading."
                )
            case {"fields": fields}:
                return {name: self.build(item) for name, item in fields.items()}
            case dict():
                raise KeyError(description)
        return description

    def _instance(self, kind: Any, described: dict[str, Any]) -> Any:
        fields: dict[str, Any] = {}
        for name, item in described.items():
            own = isinstance(item, dict) and (item.get("function") == OWN or "own" in item)
            if name in _GOAL and self.given.get(WEIGHTS_ONLY):
                fields[name] = None
            elif name in _GOAL and (own or self.given.get(name) is not None):
                fields[name] = self._again(name)
            elif name == "model" and own and self.given.get(name) is not None:
                fields[name] = self.given.get(name)
            elif kind is SeriesModel and name == "family" and own:
                model = self._again("model")
                fields[name] = model.family if isinstance(model, SeriesModel) else OwnFamily(model)
            else:
                fields[name] = self.build(item)
        if follows(kind, HoldsNetwork):
            return kind.from_stored(fields, self.given.get("network"))
        return kind(**fields)

    def _check_goal(self, policy: HoldsGoal, stored: list[list[float] | None] | None) -> None:
        given = [name for name in _GOAL if self.given.get(name) is not None]
        if given and stored is None:
            warnings.warn(
                f"This folder has no record of the {given[0]} that its policy was trained for. If "
                "yours is another, the policy still steers toward the old goal.",
                stacklevel=2,
            )
        if not given or stored is None:
            return
        for name, old, new in zip(_GOAL, stored, policy.trained_goal() or stored, strict=True):
            # Another device rounds otherwise.
            same = old and new and np.allclose(old, new, 1e-4, 1e-4 * np.median(np.abs(old)))
            if name in given and not same:
                raise InputError(
                    f"This policy was trained for another `{name}`, and its actor and critics "
                    "would go on steering toward that goal. Give the one it had, or train a new "
                    "policy. For set points that change, use fmrl control."
                )

    def _again(self, name: str) -> Any:
        if self.given.get(name) is None:
            raise InputError(
                f"This run needs your own {name}, which a folder does not store. Give it again as "
                f"`{name}`, by MODULE:NAME or in Python as the function."
            )
        self._used.add(name)
        return self.given[name]
