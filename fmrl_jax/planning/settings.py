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
    """The actions' lower and upper limits: one pair for all, or one pair for each. By default the
    recorded range."""
    rate_limits: tuple[float, ...] = ()
    """The most that an action may change in one step: one number for all, or one for each."""
    limits: Annotated[tuple[str, ...], arg(metavar="COL=LOW,HIGH [...]")] = ()
    """Soft limits on observations, such as level=0,10. Either end may be left empty. Plans keep the
    model's 90% interval inside them."""
    calm: float = 1.0
    """A factor on the cost of moving the actions. Above 1 the loop is slower, and tolerates a worse
    model. Below 1 it is quicker."""
    horizon: int | None = None
    """Steps in a plan. By default about the settling time of the model's step response."""
    weights: tuple[float, ...] = ()
    """The weight of each tracked column's error, which is measured in that column's recorded
    standard deviation. By default 1."""
    members: int | None = None
    """How many of the ensemble's members to plan with. By default half; the others simulate the
    plant in the report."""
