"""Trained models on disk: their structure as JSON, their arrays through orbax, and no pickle."""

import dataclasses
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.envs.own_goal import StepFunction
from fmrl_jax.errors import InputError
from fmrl_jax.pretrained.series_model import OwnFamily, SeriesModel
from fmrl_jax.registry import CLASSES, FUNCTIONS
from fmrl_jax.runs.checkpoints import Arrays, read_arrays, write_arrays
from fmrl_jax.runs.files import write_json
from fmrl_jax.runs.folder import locate, read_config

_OWN = "own"
"""Stands for a function of the user's, which is not stored."""
_STRUCTURE = Path("checkpoints", "models.json")
_ARRAYS = Path("checkpoints", "models")
_SEEN = Path("checkpoints", "seen")


def save_models(folder: Path, models: Sequence[Any]) -> None:
    """Store one model for each run; None stands for a run that diverged."""
    held: dict[int, tuple[str, Any]] = {}
    structure = [_describe(model, held) for model in models]
    arrays: Arrays = {name: np.asarray(array) for name, array in held.values()}
    # Without its structure a folder reads as unfinished, so a kill in between misleads no one.
    (folder / _STRUCTURE).parent.mkdir(exist_ok=True)
    (folder / _STRUCTURE).unlink(missing_ok=True)
    if arrays:
        write_arrays(folder / _ARRAYS, arrays)
    write_json(folder / _STRUCTURE, structure)


def save_seen(folder: Path, fingerprints: np.ndarray) -> None:
    """Store the fingerprints of the rows that training and selection saw."""
    # Orbax stores no empty array.
    write_arrays(folder / _SEEN, {"fingerprints": np.append(fingerprints, np.uint64(0))})


def load_seen(folder: Path) -> np.ndarray:
    return read_arrays(folder / _SEEN)["fingerprints"]


def load(
    folder: str | os.PathLike[str],
    run: int = 0,
    *,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
    model: Callable[..., Any] | None = None,
) -> Any:
    """What a run made, ready to use. It needs neither the training data nor the simulator.

    ``run`` counts the entries of ``runs`` in the folder's ``result.json``. A policy that plans
    with functions of your own needs them again, because a folder holds no code. Other functions
    give a policy that plans another goal. A run of ``forecast`` needs your own ``model`` again.
    """
    folder, run = locate(Path(folder), run)
    if (command := read_config(folder).get("command")) in ("compare", "evaluate", "robustness"):
        raise InputError(
            f"{folder} holds scores from {command}, and no model. Name a folder of fit, train, "
            "imitate, forecast or reward."
        )
    if command == "finetune":
        raise InputError(
            f"{folder} holds a LoRA adapter for torch. Load it with "
            f"peft.AutoPeftModelForCausalLM.from_pretrained({str(folder / 'adapter')!r})."
        )
    path = folder / _STRUCTURE
    if not path.is_file():
        raise InputError(f"{folder} has no model yet. Run its command again to finish it.")
    try:
        structure = json.loads(path.read_bytes())
        if not 0 <= run < len(structure):
            raise InputError(f"{folder} has no run {run}. Choose from 0 to {len(structure) - 1}.")
        if structure[run] is None:
            raise InputError(f"Run {run} in {folder} diverged, and has no model.")
        given = {"reward_fn": reward_fn, "done_fn": done_fn, "model": model}
        return jax.device_put(_build(structure[run], read_arrays(folder / _ARRAYS), given))
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Run the folder's command again.") from error


def _describe(value: Any, arrays: dict[int, tuple[str, Any]]) -> Any:
    if dataclasses.is_dataclass(value) and (CLASSES.name_of(type(value)) or not callable(value)):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"class": CLASSES.name_of(type(value)), **_describe(fields, arrays)}
    if isinstance(value, dict):
        return {"fields": {name: _describe(item, arrays) for name, item in value.items()}}
    if isinstance(value, tuple):
        return [_describe(item, arrays) for item in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        # What several runs share, such as a pretrained model, is stored once.
        name, _ = arrays.setdefault(id(value), (f"array_{len(arrays)}", value))
        return {"array": name}
    if callable(value):
        return {"function": FUNCTIONS.name_of(value) or _OWN}
    return value


def _build(description: Any, arrays: Arrays, given: dict[str, Any]) -> Any:
    if isinstance(description, list):
        return tuple(_build(item, arrays, given) for item in description)
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return arrays[description["array"]]
    if "function" in description:
        return _OWN if description["function"] == _OWN else FUNCTIONS[description["function"]]
    fields = {name: _build(item, arrays, given) for name, item in description["fields"].items()}
    if description.get("class") in ("simulation", "context-mpc"):
        fields |= {name: _again(name, fields[name], given) for name in ("reward_fn", "done_fn")}
    if description.get("class") == "series-model" and fields["family"] == _OWN:
        own = _again("model", _OWN, given)
        fields["family"] = own.family if isinstance(own, SeriesModel) else OwnFamily(own)
    return CLASSES[description["class"]](**fields) if "class" in description else fields


def _again(name: str, stored: Any, given: dict[str, Any]) -> Any:
    if given[name] is None and stored == _OWN:
        raise InputError(
            f"This run needs your own {name}, which a folder does not store. Pass it again: "
            f"{name}= in Python, or --{name.replace('_', '-')} MODULE:NAME."
        )
    return given[name] or stored
