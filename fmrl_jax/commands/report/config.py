"""What ``fmrl report`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Out


@dataclass(frozen=True)
class ReportConfig:
    """Compare the scores and learning curves of several runs, on one task or many, on one page."""

    folders: Annotated[Positional[tuple[Path, ...]], arg(metavar="RUN [RUN ...]")] = ()
    """One or more run folders with the same kind of score. The shards of a sweep count as one."""
    _: KW_ONLY
    references: Annotated[tuple[str, ...], arg(metavar="TASK=LOW,HIGH [...]")] = ()
    """The scores that are normalised to 0 and 1 on a task, such as a random policy's and an
    expert's. By default the worst and the best on that task, among the runs and the baseline that
    learns nothing."""
    published: Annotated[tuple[str, ...], arg(metavar="FILE [FILE ...]")] = ()
    """Tables of published returns to draw over the learning curves, with the columns step and
    return, and optionally name and task."""
    out: Out = None
    """The HTML file to write, with a CSV of the runs beside it. By default in a new folder under
    runs/."""
