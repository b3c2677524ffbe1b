"""The controller of ``fmrl control``, from a noisy log alone, on two true plants."""

import itertools
import json
import subprocess
import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import fmrl_jax
from benchmarks.field.plants import PLANTS, Plant
from benchmarks.speed.peers.environment import python_with
from benchmarks.tables import show as show
from benchmarks.trained import FIRST_SEED, trained
from fmrl_jax.jobs import FitConfig, fit
from fmrl_jax.planning import Tracker, tracking_controller
from fmrl_jax.planning.closed_loop import PI, Script, run_loop

DO_MPC = (("--no-deps", "do-mpc"), ("casadi",))
LOOPS = 1000


def _loop(plant: Plant, policy: Any, script: Script, gain: Any = 1.0) -> tuple[Any, Any]:
    """The tracked columns' errors, and the actions. ``gain`` scales what each action does."""

    def step(state: Any, action: Any, row: Script) -> tuple[Any, Any]:
        action = plant.middle + gain * (action - plant.middle)
        state = jnp.stack(plant.step(state, action, row.inputs, row.load, jnp.exp))
        return state, jnp.stack(plant.observe(state))

    state = plant.rest(plant.middle)
    start: Any = [jnp.asarray(x, float) for x in (state, plant.observe(state), plant.middle)]
    observations, actions = run_loop(policy, step, start, script)
    return observations[:, np.array(plant.places)] - script.reference, actions


def _best_pi(plant: Plant, script: Script, scale: np.ndarray) -> float:
    """Over every pairing and three searches, with feedforward, on the script that is scored."""
    count = len(plant.actions)
    point = np.append(plant.middle, np.zeros(len(plant.inputs)))
    moved = np.vstack([point, point + 0.01 * np.eye(len(point))])
    resting = np.array([plant.observe(plant.rest(x[:count], x[count:])) for x in moved])
    gains = (resting[1:] - resting[0]).T / 0.01

    def error(loops: PI) -> Any:
        return jnp.abs(_loop(plant, loops, script)[0] / scale).mean()

    search = jax.jit(lambda loops, key: error(loops.tuned(key, error, 2048)))
    return min(
        float(search(PI.untuned(gains, (range(count), order), plant.places, plant.limits), key))
        for order in itertools.permutations(range(count))
        for key in jax.random.split(jax.random.key(0), 3)
    )


def _offsets(plant: Plant, controller: Tracker, script: Script, ranges: Any) -> list[float]:
    """The mean error over the last 200 of 400 steps at the first set point, as a share of the
    recorded range: under the load, and the worse with a gain of 1.2 and of 0.8."""
    steps = np.arange(400)
    held = script.replace(
        reference=script.reference[20 + 0 * steps], inputs=script.inputs[0 * steps]
    )
    held = held.replace(load=jnp.tile(jnp.array(plant.loads), (400, 1)), noise=script.noise[steps])
    loop, calm = jax.jit(partial(_loop, plant)), held.replace(load=0 * held.load)
    found = [
        float(np.abs(loop(controller, *case)[0][200:].mean(axis=0) / ranges).max())
        for case in ((held, 1.0), (calm, 1.2), (calm, 0.8))
    ]
    return [found[0], max(found[1:])]


def _as_a_user(plant: Plant, controller: Tracker, script: dict[str, Any]) -> tuple[Any, ...]:
    """The errors, the breaches of limits and the median seconds of ``act``, called from Python."""
    key, action, (low, high, rate) = jax.random.key(0), plant.middle, plant.limits
    memory, state, errors, seconds, breaches = controller.reset(key), plant.rest(action), [], [], 0
    for reference, inputs, load, noise in zip(*script.values(), strict=True):
        told = {"reference": reference, "applied": action} | (
            {"inputs": inputs} if len(inputs) else {}
        )
        reading, before, began = plant.observe(state) + noise, action, time.perf_counter()
        memory, action = controller.act(key, memory, reading, **told)  # type: ignore[assignment]
        seconds.append(time.perf_counter() - began)
        breaches += int(((action < low) | (action > high) | (abs(action - before) > rate)).any())
        state = plant.step(state, action, inputs, load, np.exp)
        errors.append(np.array(plant.observe(state))[plant.places] - reference)
    return np.array(errors), breaches, np.median(seconds)


def _batched_seconds(plant: Plant, controller: Tracker) -> float:
    """For each of a thousand loops under ``vmap``."""
    keys = jax.random.split(jax.random.key(0), LOOPS)
    readings = jnp.array(plant.observe(plant.rest(plant.middle))) * jnp.ones((LOOPS, 1))
    act, memories = jax.jit(jax.vmap(controller.act)), jax.vmap(controller.reset)(keys)
    seconds = []
    for _ in range(6):
        began = time.perf_counter()
        memories, _ = jax.block_until_ready(act(keys, memories, readings))
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds)) / LOOPS


def _row(name: str) -> dict[str, Any]:
    plant, log = PLANTS[name], PLANTS[name].log(FIRST_SEED)
    config = FitConfig(actions=tuple(plant.actions), inputs=tuple(plant.inputs), seed=FIRST_SEED)
    model = fmrl_jax.load(trained(f"tracking-{name}", config, log, fit)["out"])
    limits: Any = {"action_bounds": plant.limits[:2].T, "rate_limits": plant.limits[2]}
    controller = tracking_controller(model, plant.tracked, **limits)
    rows, scale = plant.script(FIRST_SEED), plant.scale(FIRST_SEED)
    script = jax.tree.map(jnp.asarray, Script(**rows))  # type: ignore[arg-type]

    worker = ["-m", "benchmarks.field.do_mpc_worker", name, controller.horizon, FIRST_SEED]
    printed = subprocess.check_output([python_with(DO_MPC), *map(str, worker)])
    peer = json.loads(printed.splitlines()[-1])
    errors, breaches, seconds = _as_a_user(plant, controller, rows)
    error, ranges = np.abs(errors / scale).mean(), [np.ptp(log[x]) for x in plant.tracked]
    after_load, after_gain = _offsets(plant, controller, script, np.array(ranges))
    return {
        "plant": name,
        "horizon": controller.horizon,
        "error": error,
        "over_pi": error / _best_pi(plant, script, scale),
        "over_do_mpc": error / peer["error"],
        "over_do_mpc_told_the_truth": error / peer["told_the_truth"],
        "offset_load_%": 100 * after_load,
        "offset_gain_%": 100 * after_gain,
        "breaches": breaches,
        "ms": 1000 * seconds,
        "do_mpc_ms": 1000 * peer["seconds"],
        "ms_in_a_batch": 1000 * _batched_seconds(plant, controller),
        "do_mpc": peer,
    }


def run(*names: str) -> dict[str, Any]:
    """The plants that are named, or both."""
    if unknown := set(names) - set(PLANTS):
        raise fmrl_jax.InputError(f"There is no plant {min(unknown)}. Choose reactor or column.")
    return {"rows": [_row(name) for name in names or PLANTS]}
