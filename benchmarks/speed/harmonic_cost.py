"""What the harmonic transform adds to an update of IQ-Learn on Atari's stacks of frames."""

from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.speed.timing import Turns, hardware, seconds
from fmrl_jax.envs import EnvSpec
from fmrl_jax.imitation import OfflineImitationLearner, load_demonstrations
from fmrl_jax.transforms import harmonic_transform

SHAPE, BATCH, UPDATES = (4, 84, 84), 32, 10
ROUNDS = 31
"""More than elsewhere, since the difference is smaller than one round's noise."""


def run() -> dict[str, Any]:
    spec = EnvSpec(
        observation_names=(), action_names=("action",), num_actions=6, image_shape=SHAPE, stack=4
    )
    random = np.random.default_rng(0)
    arrays = {
        "observations": random.integers(256, size=(257, *SHAPE), dtype=np.uint8),
        "actions": random.integers(6, size=256),
    }
    data = jax.device_put(load_demonstrations(arrays, spec).buffer)

    def timer(transform: Any) -> Any:
        sizes: Any = {"hidden": (512,), "batch_size": BATCH}
        learner = OfflineImitationLearner(spec=spec, transform=transform, **sizes)

        @jax.jit
        def updates(state: Any, data: Any) -> Any:
            return jax.lax.scan(lambda x, _: learner.step(x, {}, data), state, length=UPDATES)

        state = learner.init(jax.random.key(0), {}, data)
        return lambda: seconds(partial(updates, state, data)) / UPDATES

    ours, turns = timer(harmonic_transform), Turns({"without": timer(None)})
    for _ in range(ROUNDS + 1):
        turns.add(ours())
    result = turns.medians()
    return result | {"cost": 1 / result["speedup"]["without"] - 1, "hardware": hardware()}


def show(result: dict[str, Any]) -> str:
    without, cost = result["peers"]["without"], result["cost"]
    return f"An update takes {1e3 * without:.1f} ms, and {cost:.1%} more with the transform."
