"""What ``fmrl bench`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Out


@dataclass(frozen=True)
class BenchConfig:
    """Measure the speed of the main computations on this device, or check that jobs work on it."""

    cases: Annotated[Positional[tuple[str, ...]], arg(metavar="[CASE ...]")] = ()
    """What to measure: any of physics, contacts, ensemble, multistep, many-runs,
    simulate-and-train, pca, planning, sac, tdmpc, bilevel and bridge. With `check`, the parts to
    check, such as fit. By default all."""
    _: KW_ONLY
    check: bool = False
    """In place of timing, run each kind of job at a small size, compare its numbers with the CPU's,
    and write a report to attach to a bug."""
    batch_sizes: tuple[int, ...] = ()
    """The batch sizes to measure each case at; by default 64 256 1024."""
    against: Out = None
    """A saved result to compare with: a run folder of bench, or its JSON. Its cases and batch
    sizes become the defaults."""
    out: Out = None
    """The run folder; the same command again resumes it. By default a new one under runs/."""
