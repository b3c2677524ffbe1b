"""The limits on settings, which are checked before anything is read or compiled."""

import difflib
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields
from numbers import Integral, Real
from pathlib import Path
from typing import (
    Any,
    Literal,
    Protocol,
    TypeVar,
    cast,
    get_args,
    get_origin,
    get_type_hints,
    runtime_checkable,
)

from fmrl_jax.errors import InputError

Settings = TypeVar("Settings")

TASK_CHANGES = ("noise", "action_repeat", "randomise")
"""The settings that make another task of one with the same name."""
TASK_SETTINGS = ("physics", *TASK_CHANGES)
"""Those that every command which plays a task passes to ``make_env``."""
MAX_RUNS = 65_536
_SEED = (0, 2**31 - 1)
RANGES: Mapping[str, tuple[float, float]] = {
    "action_repeat": (1, 1000),
    "actor_learning_rate": (1e-12, 1e38),
    "alpha": (1e-6, 100),
    "batch_size": (1, 2**20),
    "batch_sizes": (2, 2**17),
    "beta": (1e-6, 1e6),
    "branch_length": (1, 10_000),
    "branches": (1, 2**20),
    "budget": (0, math.inf),
    "buffer_size": (1, 2**30),
    "candidates": (2, 2**20),
    "checkpoint_every": (0, math.inf),
    "clip": (1e-6, 1e6),
    "components": (1, 4096),
    "context": (1, 10**8),
    "context_lengths": (1, 16),
    "critics": (2, 64),
    "data_seed": _SEED,
    "digits": (1, 3),
    "discount": (0, 1),
    "dropout": (0, 0.99),
    "elites": (1e-6, 1),
    "episode_index": (0, 10**8),
    "episodes": (1, 10**7),
    "entropy": (1e-6, 1e6),
    "entropy_bonus": (0, 1e6),
    "entropy_target": (0, 100),
    "epochs": (1, 1000),
    "epsilon": (0, 1),
    "eval_episodes": (1, 100_000),
    "eval_every": (1, 10**9),
    "folds": (2, 100),
    "format_penalty": (0, 1e38),
    "gae_lambda": (0, 1),
    "group_size": (2, 4096),
    "hidden": (1, 2**14),
    "history": (1, 4096),
    "horizon": (1, 100_000),
    "kl_weight": (0, 1e6),
    "latent": (8, 2**14),
    "learning_rate": (1e-12, 1e38),
    "level": (0.01, 0.99),
    "loss_horizon": (1, 4096),
    "max_tokens": (1, 2**20),
    "members": (1, 1024),
    "minibatches": (1, 2**16),
    "model_batch_size": (1, 2**20),
    "model_hidden": (1, 2**14),
    "model_learning_rate": (1e-12, 1e38),
    "model_steps": (1, 10**9),
    "num_envs": (1, 2**17),
    "particles": (1, 4096),
    "penalty": (0, 1e38),
    "process_id": (0, MAX_RUNS),
    "processes": (1, MAX_RUNS),
    "random_steps": (1, 10**9),
    "rank": (1, 1024),
    "real_share": (0, 1),
    "refit_every": (1, 10**9),
    "reward_penalty": (0, 1e38),
    "rollout_steps": (1, 100_000),
    "rounds": (1, 1000),
    "samples": (2, 10_000),
    "sampling_temperature": (1e-12, 1e12),
    "seed": _SEED,
    "seeds": (1, MAX_RUNS),
    "shrinkage": (1e-6, 1),
    "sigma": (1e-6, 1e6),
    "steps": (1, 10**9),
    "target_rate": (1e-9, 1),
    "td_lambda": (0, 1),
    "temperature": (1e-12, 1e12),
    "test_episodes": (1, 100_000),
    "test_examples": (1, 10**7),
    "update_every": (1, 10**6),
    "updates": (1e-4, 1000),
    "warm_start": (0, 10**9),
    "weight_decay": (0, 1e6),
    "weights": (0, 1e38),
    "windows": (1, 100_000),
}


def make_settings(kind: type[Settings], given: Mapping[str, Any]) -> Settings:
    """A recipe's settings from its keywords, checked."""
    refuse_unknown("setting", given, [field.name for field in fields(cast(Any, kind))])
    freeze(settings := kind(**given))
    check_settings(settings)
    return settings


def refuse_unknown(what: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a name that is not known, and suggest the nearest one."""
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            remedy = f"Choose from {', '.join(sorted(known))}." if known else "Leave it out."
            hint = f"Did you mean {near[0]!r}? " if near else ""
            raise InputError(f"There is no {what} {name!r}. {hint}{remedy}")


def check_settings(settings: Any, **own: tuple[float, float]) -> None:
    """Refuse an unknown choice, or a number outside its range. A caller may give its own."""
    hints, ranges = get_type_hints(type(settings)), {**RANGES, **own}
    for field in fields(settings):
        name, value, hint = field.name, getattr(settings, field.name), hints[field.name]
        if get_origin(hint) is Literal and value not in get_args(hint):
            raise InputError(f"`{name}` is {value!r}. Choose {' or '.join(get_args(hint))}.")
        if isinstance(field.default, tuple) and isinstance(value, Real):
            raise InputError(f"`{name}` is {value}. Give a tuple, such as ({value},).")
        if name in ranges and value is not None:
            whole = int in (hint, *get_args(hint))
            for one in value if isinstance(value, tuple | list) else [value]:
                if not isinstance(one, Integral if whole else Real):
                    raise InputError(f"`{name}` is {value!r}. Give {'whole ' * whole}numbers.")
                check_range(f"`{name}`", cast(float, one), *ranges[name])


def freeze(settings: Any, *names: str) -> None:
    """Turn fields of a frozen dataclass into tuples, so that lists and arrays of sizes serve too.

    Call it in ``__post_init__``. Without names, it takes the fields whose default is a tuple.
    """
    for name in names or [x.name for x in fields(settings) if isinstance(x.default, tuple)]:
        value = getattr(settings, name)
        if isinstance(value, Real):
            raise InputError(f"`{name}` is {value}. Give a tuple, such as ({value},).")
        if isinstance(value, Iterable) and not isinstance(value, str):
            items = (x.item() if isinstance(x, _ArrayScalar) else x for x in value)
            object.__setattr__(settings, name, tuple(items))


@runtime_checkable
class _ArrayScalar(Protocol):
    def item(self) -> Any: ...


def refuse_idle(settings: Any, defaults: type, cases: Mapping[str, Sequence[str]]) -> None:
    """Refuse settings that give a value to one that has no effect in some case."""
    for case, names in cases.items():
        for name in names:
            if getattr(settings, name) != getattr(defaults, name):
                raise InputError(f"`{name}` does not apply to {case}. Leave it out.")


def local_path(label: str, path: str | os.PathLike[str]) -> Path:
    """The path, unless it is a URL, which would be taken for a local folder such as ``gs:``."""
    # A `Path` has made one slash of the two. One letter before the colon is a drive.
    if url := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/+(.*)", os.fspath(path)):
        raise InputError(
            f"{label} is the URL {url[1]}://{url[2]}, and only local paths are read and written. "
            "Use a local one and copy it, or mount the storage and give its full path there."
        )
    return Path(path)


def check_range(label: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{label} is {value:,}. Give a value from {low:,} to {high:,}.")


def same_fingerprint(stored: object, given: object) -> bool:
    """Whether two digests are equal, or two lists of numbers are but for rounding."""
    if not (isinstance(stored, list | tuple) and isinstance(given, list | tuple)):
        return stored == given
    # JSON holds None for what is not finite.
    both = [
        [x if x is not None and math.isfinite(x) else math.inf for x in y] for y in (stored, given)
    ]
    return len(stored) == len(given) and all(
        math.isclose(a, b, rel_tol=1e-3, abs_tol=1e-4) for a, b in zip(*both, strict=True)
    )
