"""Trained models on disk: their structure as JSON, their arrays through orbax, and no pickle."""

import dataclasses
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.adapters.adapter import Adapter, Design
from fmrl_jax.adapters.baselines import LinearFamily
from fmrl_jax.adapters.calibration import ErrorPaths
from fmrl_jax.adapters.forecaster import Adapted, SeriesForecaster
from fmrl_jax.agents.networks import Encoder, ImageEncoder, Network
from fmrl_jax.agents.policies import Actor, ActorValue, FilteredActor, QPolicy
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.data.windows import Past
from fmrl_jax.dynamics.calibration import Calibration
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.network import Architecture
from fmrl_jax.dynamics.simulation import Simulation
from fmrl_jax.envs.goals import BUILT_IN
from fmrl_jax.envs.own_goal import StepFunction
from fmrl_jax.errors import InputError
from fmrl_jax.imitation.policy import IqPolicy
from fmrl_jax.incontext import DICL, TSFM, ContextKernel, ContextLinear, Hybrid
from fmrl_jax.planning.context_mpc import ContextMPC
from fmrl_jax.planning.mpc import MPC, GuidedMPC
from fmrl_jax.planning.planners import NamedPlanner
from fmrl_jax.pretrained.language_model import LanguageModel
from fmrl_jax.pretrained.series_loading import HostFamily
from fmrl_jax.pretrained.series_model import OwnFamily, SeriesModel
from fmrl_jax.pretrained.ttm import TinyTimeMixer
from fmrl_jax.rewards.policies import RowPolicy, TableModel
from fmrl_jax.runs.checkpoints import Arrays, read_arrays, write_arrays
from fmrl_jax.runs.files import write_json
from fmrl_jax.runs.folder import locate, read_config
from fmrl_jax.transforms.components import ICA, PCA
from fmrl_jax.transforms.features import Column, Features
from fmrl_jax.transforms.scaling import Scaler

# The names and the classes' fields are part of the stored format. A folder can name nothing else.
_CLASSES: dict[str, Any] = {
    "actor": Actor,
    "actor-value": ActorValue,
    "adapted": Adapted,
    "adapter": Adapter,
    "architecture": Architecture,
    "calibration": Calibration,
    "column": Column,
    "context-kernel": ContextKernel,
    "context-linear": ContextLinear,
    "context-mpc": ContextMPC,
    "coordinates": Coordinates,
    "design": Design,
    "dicl": DICL,
    "encoder": Encoder,
    "ensemble": Ensemble,
    "error-paths": ErrorPaths,
    "features": Features,
    "filtered-actor": FilteredActor,
    "guided-mpc": GuidedMPC,
    "host-family": HostFamily,
    "hybrid": Hybrid,
    "image-encoder": ImageEncoder,
    "iq-policy": IqPolicy,
    "language-model": LanguageModel,
    "linear-family": LinearFamily,
    "mpc": MPC,
    "network": Network,
    "past": Past,
    "planner": NamedPlanner,
    "q-policy": QPolicy,
    "row-policy": RowPolicy,
    "scaler": Scaler,
    "schema": Schema,
    "series-forecaster": SeriesForecaster,
    "series-model": SeriesModel,
    "simulation": Simulation,
    "table-model": TableModel,
    "tsfm": TSFM,
    "ttm": TinyTimeMixer,
}
_NAMES = {kind: name for name, kind in _CLASSES.items()}
_FUNCTIONS: dict[str, Any] = {**BUILT_IN, "ica": ICA.fit, "pca": PCA.fit}
_FUNCTION_NAMES = {function: name for name, function in _FUNCTIONS.items()}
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
    if dataclasses.is_dataclass(value) and (type(value) in _NAMES or not callable(value)):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"class": _NAMES[type(value)], **_describe(fields, arrays)}
    if isinstance(value, dict):
        return {"fields": {name: _describe(item, arrays) for name, item in value.items()}}
    if isinstance(value, tuple):
        return [_describe(item, arrays) for item in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        # What several runs share, such as a pretrained model, is stored once.
        name, _ = arrays.setdefault(id(value), (f"array_{len(arrays)}", value))
        return {"array": name}
    if callable(value):
        return {"function": _FUNCTION_NAMES.get(value, _OWN)}
    return value


def _build(description: Any, arrays: Arrays, given: dict[str, Any]) -> Any:
    if isinstance(description, list):
        return tuple(_build(item, arrays, given) for item in description)
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return arrays[description["array"]]
    if "function" in description:
        return _OWN if description["function"] == _OWN else _FUNCTIONS[description["function"]]
    fields = {name: _build(item, arrays, given) for name, item in description["fields"].items()}
    if description.get("class") in ("simulation", "context-mpc"):
        fields |= {name: _again(name, fields[name], given) for name in ("reward_fn", "done_fn")}
    if description.get("class") == "series-model" and fields["family"] == _OWN:
        own = _again("model", _OWN, given)
        fields["family"] = own.family if isinstance(own, SeriesModel) else OwnFamily(own)
    return _CLASSES[description["class"]](**fields) if "class" in description else fields


def _again(name: str, stored: Any, given: dict[str, Any]) -> Any:
    if given[name] is None and stored == _OWN:
        raise InputError(
            f"This run needs your own {name}, which a folder does not store. Pass it again: "
            f"{name}= in Python, or --{name.replace('_', '-')} MODULE:NAME."
        )
    return given[name] or stored
