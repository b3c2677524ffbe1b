"""Writing a model, a policy or a linearisation in the format that a file's name asks for."""

import io
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.io
from jaxtyping import ArrayLike

from fmrl_jax.capabilities import follows
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.flat import one_member, require_deterministic
from fmrl_jax.dynamics.linearisation import linearise
from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.exporting.onnx import as_onnx
from fmrl_jax.exporting.programs import (
    Program,
    acting_part,
    model_programs,
    policy_program,
    schema_of,
    usual_observation,
)
from fmrl_jax.interfaces import Policy
from fmrl_jax.planning import Tracker
from fmrl_jax.runs.files import check_output, write_bytes
from fmrl_jax.settings import RANGES, check_range, local_path

FORMATS = {"onnx": "ONNX", "stablehlo": "StableHLO", "mat": "a linearisation for MATLAB"}
Contents = dict[str, tuple[bytes, dict[str, Any]]]
"""Each file's bytes and description, by what its name has before the ending."""


def export(
    value: FittedModel | Policy,
    path: str | os.PathLike[str],
    *,
    member: int | None = None,
    context: int | None = None,
    at: Mapping[str, float] | None = None,
    equilibrium: bool = True,
    paths: bool = False,
    planner: bool = True,
    observation: ArrayLike | None = None,
) -> dict[str, dict[str, Any]]:
    """Write a model or a policy as a file that runs without this library, as ``fmrl export`` does.

    Args:
        value: An ``Ensemble``, what ``calibrate`` returns, or any ``Policy`` that JAX can trace.
        path: A file that ends in ``.onnx``, ``.stablehlo`` or, for a model's linearisation,
            ``.mat``. For a model it holds the step, and ``NAME.start.onnx`` beside it the start.
        member: Only this one of a model's members. By default their mean.
        context: The rows that a model's start takes. By default all that it can use.
        at: For a linearisation, as ``dynamics.linearise`` takes it.
        equilibrium: The same.
        paths: Whether a policy takes set points and inputs for its whole horizon, or as one row.
        planner: If false, only the network that proposes a planner's actions is exported.
        observation: An example, which a policy of your own class needs.

    Returns:
        For each file's path, the shapes of its ``inputs`` and ``outputs`` by name, in their order.

    Raises:
        InputError: With the reason, if it cannot be exported so. Nothing is written then.
    """
    kind = check_path(out := local_path("`path`", path), "path")
    options: dict[str, Any] = {"equilibrium": equilibrium, "paths": paths, "planner": planner}
    given: dict[str, Any] = {"member": member, "context": context, "observation": observation}
    return write(prepare(value, kind, at=at or {}, columns={}, **options, **given), out)


def check_path(path: Path, argument: str) -> str:
    """The format that a file's ending stands for, if the file can be written."""
    if (kind := path.suffix.lower().removeprefix(".")) not in FORMATS:
        raise InputError(
            f"`{argument}` is {path}. Name a file that ends in .onnx, .stablehlo or .mat."
        )
    check_output(path, f".{kind}")
    return kind


def prepare(
    value: Any,
    kind: str,
    *,
    member: int | None,
    context: int | None,
    at: Mapping[str, float],
    equilibrium: bool,
    paths: bool,
    planner: bool,
    columns: Mapping[str, Any],
    observation: ArrayLike | None = None,
) -> Contents:
    """``columns`` is a schema as a dictionary, for a policy that has none of its own."""
    is_model = isinstance(value, FittedModel)
    if not is_model and not follows(value, Policy):
        raise InputError(
            f"A {type(value).__name__} cannot be exported: it is no policy and no fitted model. "
            "Pass a model of your own through fmrl_jax.dynamics.calibrate first."
        )
    linear = kind == "mat"
    for given, fits, problem in (
        (at or not equilibrium, linear, "An operating point serves only a linearisation, as .mat"),
        (context, is_model and not linear, "`context` serves only a model's start"),
        (member is not None, is_model or linear, "`member` serves only a model"),
        (paths or not planner, not (is_model or linear), "That setting serves only a policy"),
        (observation is not None, not (is_model or linear), "`observation` serves only a policy"),
    ):
        if given and not fits:
            raise InputError(f"{problem}. Leave it out.")
    if linear:
        model = value.model if isinstance(value, Tracker) else value
        return {"": _matlab(model, at, equilibrium, member)}
    if is_model:
        check_range("`context`", 1 if context is None else context, *RANGES["history"])
        require_deterministic(value, "An exported model")
        programs = model_programs(value if member is None else one_member(value, member), context)
        named = {"": programs["step"], ".start": programs["start"]}
    else:
        value = acting_part(value, planner)
        if (example := usual_observation(value) if observation is None else observation) is None:
            raise InputError("Give an example of this policy's `observation`, for its shape.")
        named = {"": policy_program(value, example, paths)}
    known = asdict(schema) if (schema := schema_of(value)) else columns
    about = {x: known[x] for x in ("observations", "actions", "inputs", "dt") if x in known}
    about |= {"tracked": value.tracked} if isinstance(value, Tracker) else {}
    return {
        name: (
            as_onnx(one, about) if kind == "onnx" else _stablehlo(one),
            _describe(one) | {"columns": about},
        )
        for name, one in named.items()
    }


def write(contents: Contents, out: Path) -> dict[str, dict[str, Any]]:
    """The description of each file by its path."""
    files = {out.with_stem(out.stem + name): one for name, one in contents.items()}
    for path in files:
        check_output(path, out.suffix.lower())
    out.parent.mkdir(parents=True, exist_ok=True)
    for path, (data, _) in files.items():
        write_bytes(path, data)
    return {os.fspath(path): described for path, (_, described) in files.items()}


def _describe(program: Program) -> dict[str, Any]:
    return {"inputs": {k: x.shape for k, x in program.inputs.items()}, "outputs": program.outputs}


def _stablehlo(program: Program) -> bytes:
    lower = jax.export.export(jax.jit(program.__call__), platforms=("cpu", "cuda", "tpu"))
    try:
        return bytes(lower(*program.inputs.values()).serialize())
    except (NotImplementedError, ValueError) as error:
        raise InputError(
            f"This cannot be exported ({reason_of(error)[:300]}). Whatever calls back into Python, "
            "such as a pretrained model in torch, runs only there."
        ) from error


def _matlab(
    model: FittedModel, at: Mapping[str, float], equilibrium: bool, member: int | None
) -> tuple[bytes, dict[str, Any]]:
    linear = linearise(model, at, equilibrium=equilibrium, member=member)
    names = {x: np.array(getattr(model.schema, x), object) for x in ("observations", "actions")}
    variables = vars(linear) | {f"{role[:-1]}_names": x for role, x in names.items()}
    scipy.io.savemat(file := io.BytesIO(), variables, oned_as="column")
    point = {x: getattr(linear, x) for x in ("observation", "action", "drift")}
    return file.getvalue(), {"states": len(linear.A), **point}
