"""What ``fmrl export`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Function, Out


@dataclass(frozen=True)
class ExportConfig:
    """Write a model or policy as ONNX or StableHLO, or a model's linearisation."""

    folder: Annotated[Positional[Path], arg(metavar="RUN")]
    """A run folder made by fit, control, train or imitate, or by fmrl_jax.save."""
    _: KW_ONLY
    format: Literal["auto", "onnx", "stablehlo", "mat"] = "auto"
    """mat is the linearisation. auto goes by the ending of `out`, and without that is onnx."""
    out: Out = None
    """The file to write. For a model that is its step, and its start goes beside it, as
    NAME.start.onnx. By default in a new folder under runs/."""
    run: int = 0
    """Which of the folder's runs."""
    member: int | None = None
    """Only this one of a model's members, counting from 0. By default their mean."""
    context: int | None = None
    """The rows that a model's start takes. By default all that it can use."""
    at: Annotated[tuple[str, ...], arg(metavar="COL=X [COL=X ...]")] = ()
    """For mat: values of observations, actions or inputs. The others are found, for an equilibrium
    near the middle of the training rows."""
    no_equilibrium: bool = False
    """For mat: leave those others at their mean."""
    paths: bool = False
    """A policy takes its set points and inputs as paths over its horizon, and not as one row."""
    no_planner: bool = False
    """Of a policy that a planner refines, only the network that proposes its actions."""
    network: Function = None
    """MODULE:NAME of the model's network, if that is your own."""
    reward_fn: Function = None
    """MODULE:NAME of the reward that a policy plans with, if that is your own."""
    done_fn: Function = None
    """The same for its terminations."""
