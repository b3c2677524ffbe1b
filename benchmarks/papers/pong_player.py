"""Demonstrations of Pong, by a script whose action is a function of the four frames.

It steers toward the ball by what the frames show, in pixels of the court. For the last steps before
a return it tries moves on a copy of the console, to find a shot that wins the point. It remembers
that choice for those frames, so an imitator never sees one observation with two actions.
"""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data.files.frames import FrameStore
from fmrl_jax.data.files.saving import save_transitions
from fmrl_jax.envs import make_env
from fmrl_jax.envs.spec import schema_of

GAMES = 36
ACTIONS = {0: 0, 1: 3, -1: 2}
"""The console's action for each move: stay, down and up."""
COURT, PADDLE, BACKGROUND = np.s_[14:77, 11:73], np.s_[14:77, 73:76], 90.0
TOP, HEIGHT, REST, NEAR, ARRIVAL = -1.7, 63.6, 36.0, 55.0, 63.0
TRAVEL = (0, 2.1, 7.0, 8.2, 8.6)
"""How far one move has carried the paddle after each step."""
SLACK, FORESIGHT, AIMING, LATE, FLIGHT = 5.0, 6, 4.5, 0.6, 45
"""The gap in pixels that is left alone; and, in steps, how far it foresees the ball's path, when it
starts and stops aiming, and how long it follows a shot."""
JAMS, LONGEST_JAM = (0.005, 0.02, 0.06), 12
"""In each game in turn, at this share of the steps the stick jams in a random position for a while.
So the games show how to recover, the serve that follows a lost point, and a losing scoreboard."""
_PASTS, _AGES = np.array(sorted(product(ACTIONS, repeat=5), key=np.count_nonzero)), np.arange(1, 6)


def choose(frames: np.ndarray, console: Any, shots: dict[bytes, int]) -> int:
    """The action for ``[4, 84, 84]`` frames, latest last. ``shots`` keeps the choices of aiming."""
    balls = np.array([_centre(frame[COURT]) for frame in frames[1:]])
    target, steps = _arrival(*balls)
    if (balls[:, 1] > NEAR).any() and not LATE < steps < np.inf:  # The shot is being played.
        return ACTIONS[0]
    # The paddle takes some steps to finish a move. Its path tells which are still under way.
    paddles = np.nan_to_num([_centre(frame[PADDLE])[0] for frame in frames])[::-1]
    speeds = np.stack([_PASTS @ (_moved(_AGES - k) - _moved(_AGES - k - 1)) for k in range(3)], 1)
    past = _PASTS[((speeds + np.diff(paddles)) ** 2 @ [4, 2, 1]).argmin()]
    gap = target - paddles[0] - past @ (_moved(_AGES + steps) - _moved(_AGES))
    if steps >= AIMING:
        return ACTIONS[int(np.sign(gap)) * (abs(gap) >= SLACK)]
    if (seen := frames[:, COURT[0]].tobytes()) not in shots:
        plans = np.array(list(product(ACTIONS, repeat=int(np.ceil(steps - LATE)))))
        misses = np.abs(gap - plans @ _moved(steps - np.arange(plans.shape[1])))
        shots[seen] = _aim(console, plans[np.argsort(misses + np.abs(plans).sum(axis=1))])
    return shots[seen]


def _aim(console: Any, plans: np.ndarray) -> int:
    """The first action of the first plan that wins the point, or else that returns the ball."""
    start, legal, best = console.cloneState(), console.getMinimalActionSet(), (-np.inf, 0)
    for plan in ([ACTIONS[move] for move in moves] for moves in plans):
        frames = np.repeat([*plan, *[0] * FLIGHT], 4)
        outcome = next(filter(None, (console.act(legal[action]) for action in frames)), 0)
        console.restoreState(start)
        if outcome > best[0]:
            best = outcome, plan[0]
        if outcome > 0:
            break
    return best[1]


def _moved(steps: np.ndarray) -> np.ndarray:
    return np.interp(steps, range(len(TRAVEL)), TRAVEL)


def _centre(part: np.ndarray) -> np.ndarray:
    """The row and the column of what is bright, or NaN."""
    light = np.maximum(part - BACKGROUND, 0)
    if light.sum() < 10:
        return np.full(2, np.nan)
    return (
        np.array([sums @ np.arange(len(sums)) for sums in (light.sum(1), light.sum(0))])
        / light.sum()
    )


def _arrival(first: np.ndarray, second: np.ndarray, ball: np.ndarray) -> tuple[float, float]:
    """The row to steer to, and the steps until the ball is there, from its last three places."""
    speed = ball - second
    if not speed[1] > 0.3:
        return REST, np.inf
    if np.abs(second - first - speed).max() < 1.2:  # It did not bounce.
        speed = (ball - first) / 2
    steps = max((ARRIVAL - ball[1]) / max(speed[1], 0.3), 0)
    unfolded = (ball[0] - TOP + speed[0] * min(steps, FORESIGHT)) % (2 * HEIGHT)
    return TOP + min(unfolded, 2 * HEIGHT - unfolded), steps


def recorded(folder: Path) -> Path:
    """The file of the script's games, which are played if it is not there."""
    if not (path := folder / "pong-games.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        _record(path, GAMES)
    return path


def _record(path: Path, episodes: int) -> None:
    """Each row has the action that the script chose, even where the console got another."""
    task: Any = make_env("atari:pong", auto_reset=False)
    env, store, rows = task.make(), FrameStore(task.spec.image_shape, task.spec.stack), []
    random, shots = np.random.default_rng(0), dict[bytes, int]()
    for episode in range(episodes):
        frames, ended = np.stack([env.reset(seed=episode)[0]] * task.spec.stack), False
        jammed: list[int] = []
        while not ended:
            action, seen = choose(frames, env.unwrapped.ale, shots), store.add(frames)
            if random.random() < JAMS[episode % len(JAMS)]:
                jammed = [random.choice([*ACTIONS.values()])] * random.integers(1, LONGEST_JAM + 1)
            image, reward, terminated, truncated, _ = env.step(jammed.pop() if jammed else action)
            frames = np.concatenate([frames[1:], image[None]])
            rows.append((seen, [action], reward, store.add(frames), terminated, truncated))
            ended = terminated or truncated
    keys = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    arrays = dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))
    save_transitions(path, arrays | {"frames": store.frames()}, schema_of(task))
