"""The pretrained models that this process has loaded. Each is read once, and then shared."""

import functools
import threading
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import jax

from fmrl_jax.extras import local_files

Options = ParamSpec("Options")
Model = TypeVar("Model")
Stamp = list[tuple[str, int, int]]

_lock = threading.RLock()  # Several devices may ask at once.
_loaded: dict[str, tuple[Stamp, dict[Any, Any]]] = {}


def load_once(
    load: Callable[Concatenate[str, Options], Model],
) -> Callable[Concatenate[str, Options], Model]:
    """Cache a function of a model's ``located`` name."""

    @functools.wraps(load)
    def cached(name: str, /, *options: Options.args, **named: Options.kwargs) -> Model:
        with _lock:
            stamp, models = _loaded.get(name) or (_stamp(name), {})
            if (key := (load, *options, *named.items())) not in models:
                models[key] = load(name, *options, **named)
                _loaded[name] = stamp, models
            return models[key]

    return cached


def forget_if_changed(name: str) -> None:
    """If a folder's files have changed since it was loaded, make the next use read them again."""
    with _lock:
        if name in _loaded and _loaded[name][0] != _stamp(name):
            del _loaded[name]
            jax.clear_caches()  # Compiled programs know a model by its name, and hold the old one.


def _stamp(name: str) -> Stamp:
    return [(x.name, x.stat().st_size, x.stat().st_mtime_ns) for x in local_files(name)]
