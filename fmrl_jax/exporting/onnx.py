"""A program as ONNX, by jax2onnx. Each file is run once, and refused if it computes otherwise."""

import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.exporting.programs import SEED, Program
from fmrl_jax.extras import require_extra

TOLERANCE = 0.01
_INSTEAD = "Export it as .stablehlo"


def as_onnx(program: Program, about: Mapping[str, Any]) -> bytes:
    """``about`` goes into the file's metadata, each value as JSON."""
    require_extra("onnx", "ONNX files")
    if SEED in program.inputs:
        raise InputError(
            f"The policy draws random numbers, and ONNX has no generator like JAX's. {_INSTEAD}, "
            "or if it is from offline or tdmpc, without its planner."
        )
    import jax2onnx
    import onnxruntime

    wanted = jax.device_get(jax.jit(program.__call__)(*program.inputs.values()))
    names = {"input_names": list(program.inputs), "output_names": list(program.outputs)}
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        graph = jax2onnx.to_onnx(lambda *x: program(*x), list(program.inputs.values()), **names)
        _allow_empty_shapes(graph.graph)
        for name, value in about.items():
            graph.metadata_props.add(key=name, value=json.dumps(value))
        session = onnxruntime.InferenceSession(contents := graph.SerializeToString(), options)
        found = session.run(None, program.inputs)
    except Exception as error:  # The converter raises errors of many kinds.
        reason = reason_of(error, with_type=True)[:300]
        raise InputError(f"jax2onnx cannot convert this ({reason}). {_INSTEAD}.") from error
    for name, ours, theirs in zip(program.outputs, wanted, found, strict=True):
        size = np.abs(ours.astype(float)).max(initial=1e-6)
        if ours.shape != theirs.shape or not np.allclose(theirs, ours, 0, TOLERANCE * size):
            raise InputError(f"As ONNX, this computes another {name}. {_INSTEAD}.")
    return bytes(contents)


def _allow_empty_shapes(graph: Any) -> None:
    """To ONNX a size of 0 means that of the input, unless told otherwise. jax2onnx forgets that."""
    from onnx.helper import make_attribute

    for node in graph.node:
        if node.op_type == "Reshape" and all(x.name != "allowzero" for x in node.attribute):
            node.attribute.append(make_attribute("allowzero", 1))
        for attribute in node.attribute:
            _allow_empty_shapes(attribute.g)
