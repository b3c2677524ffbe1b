"""What a job will ask of the machine, as estimated before it begins."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Demand:
    """Sizes are in bytes."""

    shared: float = 0
    """The memory that all runs share."""
    working: float = 0
    """A run's memory while it trains."""
    kept: float = 0
    """A run's last state in one stage, which stays on the host and in its checkpoint."""
    programs: int = 1
    """The training loops to compile."""
    stages: int = 1
    """How often each run is trained."""
    stored: float = 0
    """The disk that a run takes beside its checkpoints."""
    data: float = 0
    """The disk for data that the job collects."""


class Rehearsed(Exception):
    """Ends a dry run where the job would begin, with all its input accepted."""

    def __init__(self, digest: str, demand: Demand) -> None:
        self.digest, self.demand = digest, demand
