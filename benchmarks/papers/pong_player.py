"""Demonstrations of Pong, by a script that reads the console's memory."""

from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data.files.frames import FrameStore
from fmrl_jax.data.files.saving import save_transitions
from fmrl_jax.envs import make_env
from fmrl_jax.envs.spec import schema_of

BALL_X, BALL_Y, PADDLE_Y = 49, 54, 51
STAY, UP, DOWN = 0, 2, 3
TOP, HEIGHT, PADDLE_X = 44, 163, 184
REST, OFFSET, BRAKE, SLACK = 100, 4, 1.25, 6


def choose(memory: Any, earlier: Any) -> int:
    """Steer to where the ball will arrive, allowing for the paddle's own momentum."""
    places = [BALL_X, BALL_Y, PADDLE_Y]
    x, y, paddle = now = 1.0 * memory[places]
    across, down, moving = now - earlier[places]
    target = REST
    if y and earlier[BALL_Y] and across > 0:
        unfolded = (y - TOP + down * max(PADDLE_X - x, 0) / across) % (2 * HEIGHT)
        target = TOP + min(unfolded, 2 * HEIGHT - unfolded) - OFFSET
    gap = target - paddle - BRAKE * moving
    return STAY if abs(gap) < SLACK else DOWN if gap > 0 else UP


def record(path: Path, episodes: int) -> None:
    task: Any = make_env("atari:pong", auto_reset=False)
    env, store, rows = task.make(), FrameStore(task.spec.image_shape, task.spec.stack), []
    for episode in range(episodes):
        seen, ended = store.add(env.reset(seed=episode)[0]), False
        earlier = env.unwrapped.ale.getRAM()
        while not ended:
            action, earlier = choose(memory := env.unwrapped.ale.getRAM(), earlier), memory
            image, reward, terminated, truncated, _ = env.step(action)
            rows.append((seen, [action], reward, seen := store.add(image), terminated, truncated))
            ended = terminated or truncated
    keys = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    arrays = dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))
    save_transitions(path, arrays | {"frames": store.frames()}, schema_of(task))
