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
    """mat writes a model's linearisation for MATLAB. auto follows the suffix of `out`, and without
    `out` is onnx."""
    out: Out = None
    """The file to write. A model gives two: this one advances the state by a step, and one beside
    it, such as NAME.start.onnx, makes the first state. By default in a new folder under runs/."""
    run: int = 0
    """Which of the folder's runs to use, counting from 0."""
    member: int | None = None
    """Export only this member of an ensemble, counting from 0. By default the members' mean."""
    context: int | None = None
    """How many rows the first state is made from. By default all that the model can use."""
    at: Annotated[tuple[str, ...], arg(metavar="COL=X [COL=X ...]")] = ()
    """For mat: the values of observations, actions or inputs to linearise at. The other columns are
    solved for an equilibrium near the middle of the training rows."""
    no_equilibrium: bool = False
    """For mat: leave the columns that `at` does not name at their means."""
    paths: bool = False
    """The exported controller takes set points and inputs for each step of its horizon, in place of
    one row."""
    no_planner: bool = False
    """If the policy refines a network's actions by planning, export that network alone."""
    network: Function = None
    """The model's network, if it is your own. A folder stores no code, so name it again."""
    reward_fn: Function = None
    """The reward function that the policy plans with, if it is your own."""
    done_fn: Function = None
    """The termination function that the policy plans with, if it is your own."""
