"""Closes a plant's loop with do-mpc and the true equations, in the peer's own environment.

It takes the plant's name, the horizon and the script's seed, and prints JSON. An extended Kalman
filter, also with the true equations, estimates the state and the loads from the noisy readings. The
filter and the weight on moves are tuned on the very script that is scored.
"""

import json
import sys
import time
from functools import cache
from typing import Any

import casadi
import do_mpc
import numpy as np

from benchmarks.field.plants import PLANTS, Plant

MOVE_WEIGHTS, DRIFTS = (0.03, 0.1, 0.3), (0.01, 0.03, 0.1)


def stepped(plant: Plant, *vectors: Any) -> Any:
    state, action, inputs, loads = map(casadi.vertsplit, vectors)
    return casadi.vertcat(*plant.step(state, action, inputs, loads, casadi.exp))


def controller(plant: Plant, horizon: int, weight: float, told: np.ndarray, scale: Any) -> Any:
    """``told`` is changed in place: the set points, the inputs and the loads."""
    low, high, rate = plant.limits
    model = do_mpc.model.Model("discrete")
    sizes = {"_x": len(plant.guess), "_u": len(low), "_tvp": len(told)}
    state, action, known = (model.set_variable(kind, kind[1:], (n, 1)) for kind, n in sizes.items())
    model.set_variable("_x", "before", (len(low), 1))
    edges = np.cumsum([0, len(plant.tracked), len(plant.inputs), len(plant.loads)]).tolist()
    reference, inputs, loads = casadi.vertsplit(known, edges)
    model.set_rhs("x", stepped(plant, state, action, inputs, loads))
    model.set_rhs("before", action)
    tracked = casadi.vertcat(*(plant.observe(state)[place] for place in plant.places))
    model.set_expression("error", casadi.sumsqr((tracked - reference) / scale))
    model.setup()

    mpc = do_mpc.controller.MPC(model)
    mpc.settings.n_horizon, mpc.settings.t_step = horizon, plant.dt
    mpc.settings.store_lagr_multiplier = False
    mpc.settings.supress_ipopt_output()
    moves = (model.u["u"] - model.x["before"]) / (high - low)
    mpc.set_objective(model.aux["error"], model.aux["error"] + casadi.sumsqr(3 * weight * moves))
    mpc.set_rterm(u=0)
    mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = low, high
    for name, sign in (("up", 1), ("down", -1)):
        mpc.set_nl_cons(name, sign * moves * (high - low) / rate, 1)
    template = mpc.get_tvp_template()

    def ahead(_: float) -> Any:
        template.master = casadi.DM(np.tile(told, horizon + 1))
        return template

    mpc.set_tvp_fun(ahead)
    mpc.setup()
    return mpc


def linearised(plant: Plant) -> Any:
    """One step of the state and the loads, and the observation, each with its Jacobian."""
    size = len(plant.guess)
    sizes = size + len(plant.loads), len(plant.actions), len(plant.inputs)
    both, action, inputs = (casadi.SX.sym("value", n) for n in sizes)
    loads = both[size:]
    later = casadi.vertcat(stepped(plant, both[:size], action, inputs, loads), loads)
    seen = casadi.vertcat(*plant.observe(both))
    return (
        casadi.Function("step", [both, action, inputs], [later, casadi.jacobian(later, both)]),
        casadi.Function("observe", [both], [seen, casadi.jacobian(seen, both)]),
    )


def close_loop(name: str, horizon: int, seed: int, weight: float, drift: float | None) -> Any:
    """The error, and the median seconds for an action. Without a drift, it is told the truth."""
    plant, script = PLANTS[name], PLANTS[name].script(seed)
    size, (step, observe), scale = len(plant.guess), linearised(plant), plant.scale(seed)
    told = np.zeros(len(plant.tracked) + len(plant.inputs) + len(plant.loads))
    mpc, action = controller(plant, horizon, weight, told, scale), plant.middle
    state = plant.rest(action)
    belief = np.append(state, np.zeros(len(plant.loads)))
    mpc.x0, mpc.u0 = np.append(state, action), action
    mpc.set_initial_guess()
    growth = np.diag(
        np.append(np.zeros(size), (drift or 0) * np.abs(plant.loads).max() + belief[size:]) ** 2
    )
    covariance, errors, seconds = growth, [], []
    for reference, inputs, load, noise in zip(*script.values(), strict=True):
        expected, shows = map(np.array, observe(belief))
        spread = shows @ covariance @ shows.T + np.diag(np.square(plant.noise))
        gain = np.linalg.solve(spread, shows @ covariance).T
        belief = belief + gain @ (plant.observe(state) + noise - expected[:, 0])
        covariance = covariance - gain @ spread @ gain.T
        belief = np.append(state, load) if drift is None else belief
        told[:] = np.concatenate([reference, inputs, belief[size:]])
        began = time.perf_counter()
        action = mpc.make_step(np.append(belief[:size], action))[:, 0]
        seconds.append(time.perf_counter() - began)
        later, moves = map(np.array, step(belief, action, inputs))
        belief, covariance = later[:, 0], moves @ covariance @ moves.T + growth
        state = plant.step(state, action, inputs, load, np.exp)
        errors.append((np.array(plant.observe(state))[plant.places] - reference) / scale)
    return np.abs(errors).mean(), np.median(seconds)


def main(name: str, horizon: int, seed: int) -> dict[str, Any]:
    loop = cache(lambda weight, drift: close_loop(name, horizon, seed, weight, drift))
    drift = min(DRIFTS, key=lambda drift: loop(MOVE_WEIGHTS[1], drift))
    weight = min(MOVE_WEIGHTS, key=lambda weight: loop(weight, drift))
    error, seconds = loop(weight, drift)
    found = {"error": error, "seconds": seconds, "weight": weight, "drift": drift}
    return found | {"told_the_truth": loop(MOVE_WEIGHTS[0], None)[0]}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], *map(int, sys.argv[2:]))))
