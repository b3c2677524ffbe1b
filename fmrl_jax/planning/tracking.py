"""A tracking controller from a fitted model: its limits, and defaults from the step response."""

from collections.abc import Mapping, Sequence
from typing import Any
from warnings import warn

import jax
import numpy as np
from jaxtyping import Float

from fmrl_jax.data.files.tables import listed
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.flat import count_members, require_driven, some_members
from fmrl_jax.dynamics.knowledge import place_of, read_ranges
from fmrl_jax.dynamics.linearisation import (
    Linearisation,
    linearise_members,
    standard_response,
    typical,
)
from fmrl_jax.dynamics.ranges import outside_scaler
from fmrl_jax.envs.own_goal import Bounds, read_bounds
from fmrl_jax.errors import InputError
from fmrl_jax.planning.observer import Noise
from fmrl_jax.planning.settings import TrackingSettings
from fmrl_jax.planning.tracker import Tracker
from fmrl_jax.settings import check_settings, make_settings

RESPONSE_STEPS = 400
SHORTEST, LONGEST, MOST_HORIZON = 12, 60, 1000
"""The default horizon is within the first two, after any dead time and the time for a move."""
SETTLED = 0.15
"""A response has settled when it stays within this share of its size of its end."""
RUNAWAY = 30.0
"""Past a response of so many deviations, an unstable model's gradients are of no use."""
SOON = 2
MOVE_WEIGHT = 0.35
DRIFT, ACTION_DRIFT, STATE_DRIFT = 0.1, 1.0, 0.5
"""A step of an observation's disturbance, as a share of the sensors' noise, and beside it those of
an action's disturbance and of the state."""
LEAST_NOISE = 0.01
"""The filter assumes at least this, in standard units, since a model is never exact."""
NO_EFFECT = 1e-3
_Z90, _Z999 = 1.645, 3.291


def tracking_controller(
    model: FittedModel,
    track: str | Sequence[str],
    *,
    action_bounds: Bounds | None = None,
    limits: Mapping[str, tuple[float | None, float | None]] | Sequence[str] = (),
    **settings: float | Sequence[float] | None,
) -> Tracker:
    """Make the controller of ``fmrl control``. It needs no reward and no training.

    It warns if the members disagree on which way an action moves a tracked column, if the bounds
    leave the training range, or if there are more tracked columns than actions.

    Args:
        model: An ``Ensemble`` of any network, or what ``calibrate`` returns for your own model.
            Its actions are continuous, and JAX can differentiate its steps in forward mode.
        track: The names of the observations to hold at set points.
        action_bounds: One ``(low, high)`` for all actions, or one for each. By default the
            recorded range.
        limits: Soft limits on observations, as in ``{"level": (None, 10)}``.
        **settings: Any other field of ``TrackingSettings``, such as ``rate_limits`` or ``calm``.

    Returns:
        The policy. Its ``act`` takes the set point.
    """
    if isinstance(limits, Mapping):
        ends = {
            name: ["" if x is None else repr(float(x)) for x in y] for name, y in limits.items()
        }
        limits = [f"{name}={','.join(pair)}" for name, pair in ends.items()]
    given: dict[str, Any] = {
        "track": [track] if isinstance(track, str) else track,
        "limits": limits,
    }
    given["action_bounds"] = () if action_bounds is None else np.ravel(action_bounds)
    for name, value in settings.items():
        if value is not None:
            given[name] = np.ravel(value) if name in ("rate_limits", "weights") else value
    controller, warnings = design(model, make_settings(TrackingSettings, given))
    for warning in warnings:
        warn(warning, stacklevel=2)
    return controller


def design(model: FittedModel, settings: TrackingSettings) -> tuple[Tracker, list[str]]:
    """The controller with these settings, and the warnings for its user."""
    check_settings(settings, calm=(1e-3, 1e3), horizon=(2, MOST_HORIZON), weights=(1e-6, 1e6))
    model = jax.device_get(require_driven(model, "A controller"))
    schema, coordinates, count = model.schema, model.coordinates, count_members(model)
    places = _tracked_places(model, settings)
    low, high, rates = _action_limits(model, settings)
    edges = read_ranges(schema, "limits", settings.limits)
    if (members := settings.members or -(-count // 2)) > count:
        raise InputError(f"`members` is {members}, and the model has {count}. Lower it.")
    planned = some_members(model, slice(members))

    points = operating_points(model, low, high)
    linear = typical(planned, points[:members])
    whole = standard_response(model, linear, RESPONSE_STEPS)[1:]
    response = whole[..., : len(low)]
    for place in places:
        if not np.abs(response[:, place]).max() > NO_EFFECT:
            raise InputError(
                f"In the model, no action moves {schema.observations[place]}. Track another "
                "column, or fit a log in which the actions vary more."
            )
    assert coordinates.actions is not None
    sizes = np.ptp(coordinates.actions.extremes(), axis=0)[: len(low)]
    horizon = settings.horizon or _horizon(
        response[:, places], np.minimum(high - low, sizes) / rates
    )
    weights = np.array(settings.weights or [1] * len(places), float)
    weights /= weights.max()
    noise, margins = sensor_noise(model), _margins(model, linear, horizon)
    limited, limits = _soft_limits(model, edges, margins)

    reach = _reach(response[:horizon])
    gains = np.maximum(np.linalg.norm(weights[:, None] * reach[places], axis=0), NO_EFFECT)
    readings = np.hypot(noise, LEAST_NOISE)
    drift = DRIFT / settings.calm**0.5 * readings
    of_actions = ACTION_DRIFT / np.maximum(np.linalg.norm(reach / drift[:, None], axis=0), 1)
    inverse = np.linalg.pinv(response[-1, places], 0.01)
    resting = np.zeros((coordinates.size + len(schema.inputs), len(low)))
    resting[places], resting[coordinates.size :] = (
        inverse.T,
        -(inverse @ whole[-1, places, len(low) :]).T,
    )
    arrays = {
        "limits": limits,
        "error_weights": weights,
        "move_weights": MOVE_WEIGHT * settings.calm * np.maximum(gains, 0.1 * gains.max()),
        "noise": Noise(readings, of_actions, drift, STATE_DRIFT * drift[places].min()),
        "alarm": _Z999 * np.hypot(np.maximum(margins[0] / _Z90, noise), LEAST_NOISE),
        "resting_action": resting,
    }
    tracker = Tracker(
        model=planned,
        tracked=tuple(schema.observations[place] for place in places),
        low=tuple(low.tolist()),
        high=tuple(high.tolist()),
        rate_limits=tuple(rates.tolist()),
        horizon=horizon,
        limited=limited,
        **jax.tree.map(lambda values: np.asarray(values, np.float32), arrays),
    )
    return jax.device_put(tracker), _setting_warnings(tracker) + _disputed_gains(tracker, points)


def operating_points(model: FittedModel, low: np.ndarray, high: np.ndarray) -> list[Linearisation]:
    """Each member at rest near the mean action, or within the bounds if that is not."""
    assert model.coordinates.actions is not None
    each = zip(model.schema.controls, model.coordinates.actions.offset, low, high, strict=False)
    at = {name: (a + b) / 2 for name, mean, a, b in each if not a < mean < b}
    return linearise_members(model, at)


def _setting_warnings(controller: Tracker) -> list[str]:
    names, bounds = controller.model.schema.controls, np.array([controller.low, controller.high])
    warnings = [
        f"The bounds leave the training range, where the model only guesses: {finding}."
        for finding in outside_scaler(controller.scalers[-1], bounds, names)
    ]
    if len(controller.tracked) > len(names):
        warnings.append(
            "There are more tracked columns than actions, so not all can be held at once. The "
            "controller shares the error out by `weights`."
        )
    return warnings


def _disputed_gains(controller: Tracker, members: list[Linearisation]) -> list[str]:
    """A warning for each tracked column that members move both ways with its strongest action."""
    model, names = controller.model, controller.model.schema.controls
    ends = np.array([standard_response(model, one, controller.horizon)[-1] for one in members])
    warnings = []
    for column, place in zip(controller.tracked, controller.places, strict=True):
        action = np.abs(ends[:, place, : len(names)]).mean(axis=0).argmax()
        if (gains := ends[:, place, action]).min() < 0 < gains.max():
            warnings.append(
                f"The model's members disagree on whether {names[action]} raises or lowers "
                f"{column}. Do not use this controller: fit a log in which that action varies by "
                "itself, and not by feedback."
            )
    return warnings


def _tracked_places(model: FittedModel, settings: TrackingSettings) -> list[int]:
    schema = model.schema
    if not settings.track:
        raise InputError(
            f"Name the columns to hold as `track`, from {listed(schema.observations)}."
        )
    places = [place_of(schema, "track", name) for name in settings.track]
    if len(set(places)) < len(places):
        raise InputError("`track` names a column twice. Name each once.")
    if len(settings.weights) not in (0, len(places)):
        raise InputError(f"`weights` needs one number for each of {listed(settings.track)}.")
    return places


def _action_limits(model: FittedModel, settings: TrackingSettings) -> tuple[np.ndarray, ...]:
    """The least and the greatest value of each action and its rate limit, in the user's units."""
    names, scaler = model.schema.controls, model.coordinates.actions
    assert scaler is not None
    if not names:
        raise InputError("The model has only measured inputs. Fit one with --actions.")
    for name, scale in zip(names, scaler.scale, strict=False):
        if not scale > 0:
            raise InputError(
                f"{name} never varied, so the model cannot know what it does. Fit one without it."
            )
    seen = np.array(scaler.extremes())[:, : len(names)].T
    low, high = map(np.array, read_bounds(settings.action_bounds or seen, names))
    rates = np.array(settings.rate_limits or [np.inf], float)
    if len(rates) not in (1, len(names)) or not (rates > 0).all():
        raise InputError(
            f"`rate_limits` needs one number above 0, or one for each of {listed(names)}. inf "
            "stands for no limit."
        )
    return low, high, np.broadcast_to(rates, low.shape)


def _horizon(response: Float[np.ndarray, "steps tracked act"], crossing: np.ndarray) -> int:
    """``crossing`` is the steps in which each action can cross its range."""
    sizes = np.abs(response)
    usable = np.maximum.accumulate(sizes.max(axis=(1, 2))) <= RUNAWAY
    if not usable[: 2 * LONGEST].all():
        return max(int(usable.sum()), 3) if usable.sum() < LONGEST else LONGEST
    response, sizes = response[usable], sizes[usable]
    peaks = sizes.max(axis=0)
    matters = peaks >= 0.2 * peaks.max(axis=1, keepdims=True)
    dead = (sizes > 0.01 * peaks).argmax(axis=0)[matters].max()
    moving = (np.abs(response - response[-1]) > SETTLED * peaks)[:, matters].any(axis=1)
    settling = np.flatnonzero(moving).max(initial=0) + 1
    ramp = min(crossing.max() / 2, LONGEST)
    return int(dead + np.clip(settling - dead + ramp, SHORTEST, LONGEST + ramp / 2))


def _reach(response: Float[np.ndarray, "steps obs act"]) -> Float[np.ndarray, "obs act"]:
    """How far each action moves each observation: between what it does soon and within a plan.

    By the whole plan alone, a slow plant would seem strong, and its loop would be sluggish.
    """
    sizes = np.maximum.accumulate(np.abs(response))
    begun = (sizes > 0.01 * sizes[-1]).argmax(axis=0)
    soon = np.take_along_axis(sizes, np.minimum(begun + SOON, len(sizes) - 1)[None], axis=0)[0]
    return np.sqrt(soon * sizes[-1])


def sensor_noise(model: FittedModel) -> Float[np.ndarray, " obs"]:
    """The part of the first step's error that is new in each reading, in standard units."""
    first = jax.device_get(model.calibration).over(1)
    return np.asarray(first.noise * np.sqrt(1 - first.lasting))[0]


def _margins(model: FittedModel, point: Linearisation, horizon: int) -> np.ndarray:
    """Half the width of the 90% interval, ``[horizon, obs]`` in standard units.

    Feedback corrects what lies further ahead than a quarter of a plan, so that widens it no more.
    """
    steps, rows = max(horizon // 4, 1), model.history  # type: ignore[attr-defined]
    context = np.tile(point.observation, (rows, 1)), np.tile(point.action, (rows - 1 + steps, 1))
    forecast = model.forecast(jax.random.key(0), *context, horizon=steps, num_samples=1024)
    lower, upper = model.coordinates.interval(forecast, 0.9)
    scale = np.where(model.coordinates.varying, model.coordinates.observations.scale, np.inf)
    widths = np.maximum.accumulate((upper - lower) / 2 / scale)
    return widths[np.minimum(np.arange(horizon), steps - 1)]


def _soft_limits(
    model: FittedModel, edges: np.ndarray, margins: np.ndarray
) -> tuple[tuple[tuple[int, int], ...], np.ndarray]:
    """Each limit's place and side, and its values ``[horizon, limited]`` in standard units."""
    given = np.isfinite(edges) & model.coordinates.varying
    standard = model.coordinates.observations.transform(np.where(given, edges, 0))
    # The margins of a narrow band meet in its middle.
    margins = np.minimum(margins, np.where(given.all(axis=0), np.ptp(standard, axis=0) / 2, np.inf))
    ends, places = np.nonzero(given)
    sides = 2 * ends - 1
    limited = tuple(zip(places.tolist(), sides.tolist(), strict=True))
    return limited, standard[ends, places] - sides * margins[:, places]
