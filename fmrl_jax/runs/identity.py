"""What a checkpoint records of its training, so that no other training resumes from it."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jaxtyping import PyTree

from fmrl_jax import __version__
from fmrl_jax.capabilities import follows
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Hparams, Learner
from fmrl_jax.runs.protocols import Validates

Identity = Mapping[str, str]
"""A digest for each part of a training."""


def identify(learner: Learner, seeds: np.ndarray, hparams: Hparams, data: PyTree) -> Identity:
    """The digests of a wave, whose seeds and hparams have the runs first."""

    def training(hparams: Hparams, data: PyTree) -> Any:
        state, info = learner.step(learner.init(jax.random.key(0), hparams, data), hparams, data)
        return info, learner.validate(state, hparams, data) if follows(
            learner, Validates
        ) else state

    # A learner is known by what it computes. Its attributes may be counters, or hide in closures.
    traced = jax.make_jaxpr(training)(jax.tree.map(lambda values: values[0], hparams), data)
    # Other versions and devices trace the same learner differently, and cannot check it.
    setting = f"jax {jax.__version__}, fmrl-jax {__version__}, {jax.devices()[0].platform}"
    return {
        **of_seeds(seeds),
        "hparams": _digest(_arrays(hparams)),
        "data": _digest(_arrays(data)),
        f"settings or code of the learner ({setting})": _digest(_operations(traced)),
    }


def of_seeds(seeds: np.ndarray) -> Identity:
    """The part of an identity that no rounding can change."""
    return {"seeds": _digest(_arrays(seeds))}


def weights_digest(model: PyTree) -> str:
    """What tells a model or policy in a folder from one that was trained there later."""
    weights = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(model))
    return hashlib.sha256(weights).hexdigest()


def in_run_folder(checkpoints: Path) -> bool:
    """Whether these are the checkpoints of a stage of a command's job."""
    jobs = [folder.parent for folder in checkpoints.parents[:3] if folder.name == "checkpoints"]
    return any((job / "config.json").is_file() and (job / ".lock").exists() for job in jobs)


def require_same(folder: Path, stored: Identity, ours: Identity) -> None:
    for part in ours:
        if stored.get(part, ours[part]) != ours[part]:
            raise InputError(
                f"{folder} holds the checkpoints of a training with other {part.split(' (')[0]}. "
                "Give `checkpoints` a new folder."
            )


def _digest(parts: Iterator[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else part)
    return digest.hexdigest()


def _arrays(tree: PyTree) -> Iterator[Any]:
    for path, leaf in jax.tree.leaves_with_path(tree):
        if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        array = np.asarray(jax.device_get(leaf))
        yield f"{jax.tree_util.keystr(path)} {array.dtype} {array.shape}"
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _operations(program: Any) -> Iterator[Any]:
    """A program's operations and constants. Its printed form varies with what JAX has cached."""
    if isinstance(program, core.ClosedJaxpr):
        yield from _arrays(program.consts)
        program = program.jaxpr
    for equation in program.eqns:
        sizes = {name: x for name, x in equation.params.items() if type(x) in (int, float)}
        yield f"{equation.primitive.name} {sizes} {[x.aval.str_short() for x in equation.outvars]}"
        yield from _arrays([x.val for x in equation.invars if isinstance(x, core.Literal)])
        for value in equation.params.values():
            for inner in value if isinstance(value, tuple) else [value]:
                if isinstance(inner, core.ClosedJaxpr | core.Jaxpr):
                    yield from _operations(inner)
