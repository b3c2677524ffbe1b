"""What ``fmrl report`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Out


@dataclass(frozen=True)
class ReportConfig:
    """Compare runs on one page: their scores and curves, and across tasks their normalised IQM."""

    folders: Annotated[Positional[tuple[Path, ...]], arg(metavar="RUN")] = ()
    """Run folders that are scored alike. The shards of a sweep count as one."""
    _: KW_ONLY
    references: Annotated[tuple[str, ...], arg(metavar="TASK=LOW,HIGH [...]")] = ()
    """The scores that count as 0 and as 1 on a task, such as a random policy's and an expert's. By
    default the worst and the best there, of any run or of the baseline that learns nothing."""
    published: Annotated[tuple[str, ...], arg(metavar="FILE [FILE ...]")] = ()
    """Tables of others' returns to lay over the learning curves, with the columns step and return,
    and optionally name and task."""
    out: Out = None
    """The HTML file to write, with a CSV of the runs beside it. By default in a new folder under
    runs/."""
