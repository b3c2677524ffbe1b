"""What ``fmrl bench`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Out


@dataclass(frozen=True)
class BenchConfig:
    """Measure the throughput of the hot paths on this device, or check that jobs work on it."""

    cases: Annotated[Positional[tuple[str, ...]], arg(metavar="CASE")] = ()
    """Only some of physics, contacts, ensemble, multistep, many-runs, simulate-and-train, pca,
    planning, sac, tdmpc, bilevel and bridge; or only some parts of the check, such as fit."""
    _: KW_ONLY
    check: bool = False
    """Time nothing: run each kind of job at a small size, compare its numbers with the CPU's, and
    write a report to attach to a bug."""
    batch_sizes: tuple[int, ...] = ()
    """Measure each case at each of these: 64 256 1024."""
    against: Out = None
    """A saved result to compare with: a run folder of bench, or its JSON. Its cases and batch
    sizes become the defaults."""
    out: Out = None
    """The run folder; the same command again resumes it. By default a new one under runs/."""
