"""What ``fmrl bench`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Out


@dataclass(frozen=True)
class BenchConfig:
    """Measure the throughput of the hot paths on this device."""

    cases: Annotated[Positional[tuple[str, ...]], arg(metavar="CASE")] = ()
    """Only some of physics, ensemble, multistep, pca, planning, sac, bilevel and bridge."""
    _: KW_ONLY
    batch_sizes: tuple[int, ...] = ()
    """Measure each case at each of these: 64 256 1024."""
    against: Out = None
    """A saved result to compare with: a run folder of bench, or its JSON. Its cases and batch
    sizes become the defaults."""
    out: Out = None
    """The run folder; the same command again resumes it. By default a new one under runs/."""
