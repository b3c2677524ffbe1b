"""What linear regressions say of a machine before any training.

They suggest feedthrough, dead times, integrators and the order of a state-space model.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fmrl_jax.data.windows import Steps
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.networks.state_space import StateSpace
from fmrl_jax.dynamics.subspace import (
    LAGS,
    LinearModel,
    Signals,
    identify,
    lagged,
    regress,
    usable_lags,
    with_ones,
)

LONGEST_DELAY = 96
SHORTEST_DELAY = 3
"""A shorter one costs the latent state only a variable or two."""
MOST_EXTRA_STATES = 6
LONG_RUN, NEARLY_LINEAR = 1000, 0.2
"""A machine is nearly linear if a linear model has at most this MSE over so many steps."""


class Suggestion(NamedTuple):
    network: StateSpace
    time_constant: float
    """That of the machine's slowest mode, in steps."""


def unexplained(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each target's mean square after a regression, corrected for the number of inputs."""
    errors = targets - inputs @ regress(inputs, targets)
    return (errors**2).sum(axis=0) / max(len(inputs) - inputs.shape[1], 1) + 1e-14


def suggests_feedthrough(signals: Signals) -> bool:
    """Whether the next row's action shows in its observation. ``signals`` must hold that action.

    A controller that reacts to the observation leaves the same trace, and a model that relied on
    it would fail under any other. So the answer is no wherever the past observations help to
    foretell the actions.
    """
    lags = usable_lags(signals)
    if lags < 2 or not signals.direct.size:
        return False
    starts = signals.starts(lags, 2)
    own = with_ones(lagged(starts, range(-lags, 1), signals.driving))
    both = np.hstack([own, lagged(starts, range(-lags, 0), signals.outputs)])
    direct, outputs = signals.direct[starts], signals.outputs[starts]
    shown = unexplained(np.hstack([both, direct]), outputs) / unexplained(both, outputs)
    feedback = unexplained(both, direct) / unexplained(own, direct)
    return bool(shown.min() < 0.9 and feedback.min() > 0.97)


def dead_times(signals: Signals) -> tuple[int, ...]:
    """For each action, how many of its latest values say nothing about the next observation."""
    lags, actions = usable_lags(signals), signals.driving.shape[1]
    reach = min(
        LONGEST_DELAY + lags, signals.longest // 3, len(signals.first) // (8 * max(actions, 1))
    )
    if reach <= lags + SHORTEST_DELAY or lags < 1:
        return ()
    starts = signals.starts(reach, 1, 8000)
    # What shows at once must not count, now or in the past outputs, as an effect without delay.
    past = lagged(starts, range(-lags, 0), signals.outputs)
    actions_so_far = lagged(starts, range(-reach, 1), signals.driving)
    weights = regress(
        with_ones(signals.direct[starts], past, actions_so_far), signals.outputs[starts]
    )
    late = signals.outputs - signals.direct @ weights[: signals.direct.shape[1]]
    past, outputs, delays = lagged(starts, range(-lags, 0), late), late[starts], []
    for action in range(actions):
        others = lagged(starts, range(-reach, 1), np.delete(signals.driving, action, axis=1))
        known = with_ones(past, others)
        inputs = np.hstack([known, lagged(starts, range(-reach, 1), signals.driving[:, [action]])])
        # The action's values come last and oldest first, so one factorisation gives what each
        # newer one adds to all those before it.
        both = np.hstack([inputs, outputs])
        gram = both.T @ both
        factor = np.linalg.cholesky(gram + 1e-10 * len(starts) * np.eye(len(gram)))
        squares = factor[inputs.shape[1] :] ** 2
        noise = squares[:, inputs.shape[1] :].sum(axis=1, keepdims=True)
        gains = (squares[:, known.shape[1] : inputs.shape[1]] / noise)[:, ::-1].cumsum(axis=1)
        # By chance each value gains about one part in the number of rows.
        chance = (2 * np.arange(1, reach + 2) + 10) / (len(starts) - inputs.shape[1])
        matters = (gains > chance + 0.003 * gains[:, -1:]).any(axis=0)
        delay = int(matters.argmax())
        delays.append(delay * (SHORTEST_DELAY <= delay <= reach - lags // 2))
    return tuple(delays) if any(delays) else ()


def likely_integrators(signals: Signals) -> tuple[int, ...]:
    """The observations that show no pull back to any level within a third of a stretch."""
    lags = max(usable_lags(signals) // 2, 1)
    starts = signals.starts(lags + 1, 1)
    if len(starts) < 100 or not signals.driving.size:
        return ()
    changes = np.diff(signals.outputs, axis=0, prepend=0)
    levels, size = signals.outputs[starts - 1], signals.outputs.shape[1]
    past = lagged(starts, range(-lags, 0), changes)
    inputs = with_ones(levels, past, lagged(starts, range(-lags, 1), signals.driving))
    weights, own = regress(inputs, changes[starts]), np.arange(size)
    momentum = weights[size : size * (lags + 1)].reshape(lags, size, size).sum(axis=0)[own, own]
    pull = np.abs(weights[own, own]) / np.maximum(np.abs(1 - momentum), 1e-9)
    return tuple(
        np.flatnonzero((pull < 3 / signals.longest) & (changes[starts].std(axis=0) > 0)).tolist()
    )


def suggest(
    coordinates: Coordinates, train: Steps, order: int | None, *, thorough: bool = True
) -> list[Suggestion]:
    """State-space networks that are worth training on these steps, the linear one first.

    Unless it is to be ``thorough``, there is one at most, and only for a nearly linear machine.
    """
    size = coordinates.size
    orders = [order] if order else list(range(max(size // 2, 1), size + MOST_EXTRA_STATES + 1))

    def signals(network: StateSpace) -> Signals:
        return network.with_coordinates(coordinates).signals(train)

    def linear_models(network: StateSpace) -> tuple[list[LinearModel], np.ndarray]:
        models = identify(seen := signals(network), orders)
        return models, np.array([model.error(seen) for model in models])

    # A linear model cannot follow an angle's jumps of a whole turn, so it models the rate.
    changes = train.next_observations - train.observations
    jumps = np.abs(coordinates.difference(changes, 0) - changes).max(axis=0) > 0
    wrapping = tuple(np.flatnonzero(jumps).tolist())
    network = StateSpace(order=order or size + 1, integrators=wrapping)
    if usable_lags(plain := signals(network)) < 1:
        return [Suggestion(replace(network, units=0), 1.0), Suggestion(network, 1.0)]
    guessed = likely_integrators(plain) if thorough and not coordinates.integrators else ()
    network = replace(network, integrators=tuple(sorted({*wrapping, *guessed})))
    models, errors = linear_models(network)
    # A smooth action says little that is new in each step, which can look like a dead time.
    if delays := dead_times(plain):
        history = max(network.history, max(delays) + LAGS)
        found = linear_models(delayed := replace(network, delays=delays, history=history))
        if found[1].min() < 1.05 * errors.min():
            network, (models, errors) = delayed, found

    # A linear model spends further variables on what is not linear, so fewer may well do.
    least = int(np.argmax(errors <= 1.5 * errors.min() + 0.01))
    best = int(np.argmax(errors <= 1.1 * errors.min()))
    if not thorough:
        near = models[best].error(signals(network), LONG_RUN) < NEARLY_LINEAR
        return [Suggestion(replace(network, order=orders[best]), models[best].time_constant)] * near
    places = sorted({least, min(least + 1, len(orders) - 1), best})
    networks = [replace(network, order=orders[best], units=0)]
    networks += [replace(network, order=orders[place]) for place in places]
    if set(guessed) - set(wrapping):
        networks.append(
            replace(network, order=order or orders[least] + len(guessed), integrators=wrapping)
        )
    slowest = float(np.median([models[place].time_constant for place in places]))
    return [Suggestion(one, slowest) for one in networks]
