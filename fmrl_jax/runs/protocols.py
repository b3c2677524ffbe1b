"""What a ``Learner`` may offer the runner beyond its three methods. Each protocol is optional."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import Protocol

from jaxtyping import PyTree

from fmrl_jax.interfaces import Hparams, Info, State


class Validates(Protocol):
    """A learner that checks itself after each chunk of steps, and may stop early."""

    def validate(self, state: State, hparams: Hparams, data: PyTree) -> tuple[State, Info]:
        """Check a run.

        Args:
            state: From ``step``.
            hparams: The run's rates and weights.
            data: What all runs share.

        Returns:
            The state, and scalars for the log. Training ends once ``stopped`` is true in all runs.
        """


class Resumes(Protocol):
    """A learner with something to restore that a checkpoint cannot hold, such as a host's task."""

    def resume(self, state: State, hparams: Hparams, data: PyTree) -> State:
        """Make a restored state fit to go on from.

        Args:
            state: From a checkpoint. Of a learner with members, it may hold only some.
            hparams: The run's rates and weights.
            data: What all runs share.

        Returns:
            A state of the same structure.
        """


class HasMemberAxes(Protocol):
    """A learner with independent members, so that one run can fill several devices.

    Its ``step`` and ``validate`` take any number of members, and every value of their info has the
    members first.
    """

    @property
    def member_axes(self) -> PyTree:
        """A prefix of the state, as ``vmap``'s ``in_axes``: 0 where members lie, and else None."""


class MayBeBrief(Protocol):
    """A learner that knows when its whole training takes less time than optimising its code."""

    @property
    def brief(self) -> bool:
        """Whether a CPU should compile it quickly, for steps that are a little slower."""


class SplitsBatches(Protocol):
    """A learner without members whose devices share each batch."""

    @property
    def batch_parts(self) -> int | None:
        """How many parts of a batch it gives to ``backend.batching.mean_of_parts``."""


@dataclass(frozen=True)
class Phase:
    """A part of a step in which no loop or branch depends on data."""

    name: Hashable
    """A learner's phases of one name compute the same, and share one compiled program."""
    run: Callable[[State, Hparams, PyTree], tuple[State, Info]] = field(compare=False)
    """It is called like ``step``, and returns some of the step's info."""


class HasPhases(Protocol):
    """A learner whose steps differ in their work, by a schedule that is known in advance.

    An accelerator runs its phases in place of ``step``, which would wait for the host to learn
    whether each piece of work is due.
    """

    def phases(self, step: int, data: PyTree) -> tuple[Phase, ...]:
        """What in turn makes up a step, counted from 0. Only the shapes of the data may matter.

        A learner that gives none for any step is left to its ``step``.
        """


class NamesHparams(Protocol):
    """A learner that lists its hparams. The runner then refuses any other that it does not use."""

    @property
    def hparam_names(self) -> Collection[str]:
        """All that it may read."""
