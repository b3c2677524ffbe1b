"""The settings of ``tracking_controller`` and of ``fmrl control``. Nothing here imports JAX."""

from dataclasses import dataclass
from typing import Annotated

from tyro.conf import arg


@dataclass(frozen=True, kw_only=True)
class TrackingSettings:
    """What a tracking controller holds, and within which limits. The model sets what is unset."""

    track: Annotated[tuple[str, ...], arg(metavar="COL [COL ...]")] = ()
    """The observations to hold at set points."""
    action_bounds: Annotated[tuple[float, ...], arg(metavar="LOW HIGH [...]")] = ()
    """The limits of all actions, or of each in turn. By default the recorded range."""
    rate_limits: tuple[float, ...] = ()
    """The most that an action may change in one step: one number for all, or one for each."""
    limits: Annotated[tuple[str, ...], arg(metavar="COL=LOW,HIGH [...]")] = ()
    """Soft limits on observations, such as level=0,10. Either end may be left empty. Plans keep the
    model's 90% interval inside them."""
    calm: float = 1.0
    """Above 1 the actions move less and the loop is slower, and forgives a worse model. Below 1 it
    is quicker."""
    horizon: int | None = None
    """Steps in a plan. By default about those in which the model's step response settles."""
    weights: tuple[float, ...] = ()
    """How much an error matters in each tracked column, measured in its recorded deviation (1)."""
    members: int | None = None
    """How many of the model's members to plan in. By default half, and the others test the loop."""
