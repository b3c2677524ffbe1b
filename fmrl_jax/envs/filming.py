"""Pictures of a task: of a policy's episode, or of a forecast beside the truth."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, cast

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.capabilities import follows
from fmrl_jax.data.files.frames import picture
from fmrl_jax.envs.randomisation import arriving_action
from fmrl_jax.envs.rollouts import RandomPolicy
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.envs.time_limit import without_auto_reset
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.envs.wrapper import WrappedState, unwrapped
from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.interfaces import Env, Policy, State, WorldModel

if TYPE_CHECKING:  # Importing the package must not load MuJoCo.
    from mujoco import MjModel

FASTEST = 50
"""Pictures a second. A task with shorter steps has only some of them drawn."""
USUAL_RATE = 20
"""For a task that does not say how long its step is."""


class HasPoses(Protocol):
    """A task whose observations say where its bodies are, so that a forecast can be drawn too."""

    def scene(self) -> "MjModel": ...

    def poses(self, observations: np.ndarray) -> np.ndarray:
        """The scene's ``qpos`` for each row of one episode."""


class Replays(Protocol):
    """A task whose states say where its bodies are."""

    def replay(
        self, states: Sequence[State], actions: Sequence[Array]
    ) -> Iterator[tuple["MjModel", Any] | np.ndarray]:
        """For each state of one episode, a model and data with ``qpos``, or else a picture."""


@dataclass(frozen=True)
class Film:
    """The pictures of an episode, in real time.

    Attributes:
        frames: Bytes ``[height, width, 3]``, each drawn when it is asked for, and only once.
        rate: How many make a second.
        steps: Those of the task that they show.
        reward: The sum over those steps.
    """

    frames: Iterator[np.ndarray] = field(repr=False)
    rate: float
    steps: int
    reward: float


@dataclass(frozen=True)
class _View:
    width: int
    height: int
    camera: int | None


def film_policy(
    env: Env,
    key: PRNGKeyArray,
    policy: Policy | None = None,
    *,
    steps: int | None = None,
    width: int = 480,
    height: int = 368,
    camera: int | None = None,
) -> Film:
    """Play one episode, and draw it.

    Args:
        env: Any built-in task or MJCF file, or your own with ``scene()``, which gives a MuJoCo
            model, and ``poses(observations)``, which gives its ``qpos`` for each row.
        key: For the episode.
        policy: What acts. By default the actions are random.
        steps: At most so many.
        width: Of a picture, in pixels. A task that draws itself keeps its own shape.
        height: The same.
        camera: The number of one in the model, or -1 for a view of the whole. By default the first.

    Returns:
        The film. It shows the true motion, also where the policy sees noise.
    """
    task, spec = unwrapped(env), spec_of(env)
    if not (spec.image_shape or follows(task, HasPoses) or follows(task, Replays)):
        raise InputError(
            f"{type(task).__name__} does not say what it looks like. Give it the methods scene(), "
            "for a MuJoCo model, and poses(observations), for that model's qpos in each row."
        )
    episode = _play(env, key, policy, steps or spec.max_steps)
    shots: Iterable[Any]
    if spec.image_shape:
        shots = (_enlarged(picture(image, spec.stack), height) for image in episode.seen)
    elif follows(task, HasPoses):
        shots = _posed(env, episode.clean)
    else:
        shots = task.replay(episode.states, episode.arrived)  # type: ignore[attr-defined]
    stride, rate = _pace(spec.dt)
    frames = _drawn(itertools.islice(shots, 0, None, stride), _View(width, height, camera))
    return Film(frames, rate, len(episode.actions), float(sum(episode.rewards)))


def film_forecast(
    env: Env,
    key: PRNGKeyArray,
    model: WorldModel,
    *,
    context: int = 32,
    horizon: int = 100,
    width: int = 480,
    height: int = 368,
    camera: int | None = None,
) -> Film:
    """Play random actions, and draw the truth with a model's mean forecast on its right.

    Args:
        env: A task whose observations give its pose: a built-in MuJoCo task, ``pendulum``, an
            MJCF file, or your own as for ``film_policy``.
        key: For the episode.
        model: A model of its observations.
        context: The rows that the model reads first. A short episode gives it half of its own.
        horizon: The steps to forecast, unless the episode ends before.
        width: Of each half, in pixels.
        height: The same.
        camera: As for ``film_policy``.

    Returns:
        The film, from the last row of the context.
    """
    if not follows(unwrapped(env), HasPoses):
        raise InputError(
            "This task's observations do not say where its bodies are, so a forecast cannot be "
            "drawn. The report of fit plots it."
        )
    episode = _play(env, key, None, context - 1 + horizon)
    if len(episode.actions) < context - 1 + horizon:
        context = min(context, len(episode.actions) // 2 + 1)
    horizon = min(horizon, len(episode.actions) - context + 1)
    actions = (
        np.stack(episode.actions)[: context - 1 + horizon] if spec_of(env).action_names else None
    )
    given: Any = np.stack(episode.seen[:context]), actions
    found = model.forecast(key, *given, horizon=horizon)
    truth = episode.clean[context - 1 : context + horizon]
    stride, rate = _pace(spec_of(env).dt)
    halves = (_posed(env, rows) for rows in (truth, np.vstack([truth[:1], found.mean])))
    pairs = itertools.islice(zip(*halves, strict=True), 0, None, stride)
    drawn = _drawn(itertools.chain.from_iterable(pairs), _View(width, height, camera))
    frames = (np.hstack(pair) for pair in zip(drawn, drawn, strict=True))
    return Film(frames, rate, horizon, float(sum(episode.rewards[context - 1 :][:horizon])))


@dataclass(frozen=True)
class _Episode:
    states: list[State]
    """The bare task's."""
    seen: list[np.ndarray]
    actions: list[Array]
    """As they were asked for, which is how a model knows them."""
    arrived: list[Array]
    """What the bare task got, after any delay."""
    rewards: list[float]

    @property
    def clean(self) -> np.ndarray:
        """The observations without noise, where the task's state shows them."""
        pairs = zip(self.states, self.seen, strict=True)
        return np.stack([getattr(state, "observation", seen) for state, seen in pairs])


def _play(env: Env, key: PRNGKeyArray, policy: Policy | None, steps: int) -> _Episode:
    spec, env = spec_of(env), without_auto_reset(env)
    policy = RandomPolicy(spec) if policy is None else policy
    start_key, memory_key, key = jax.random.split(key, 3)

    @jax.jit
    def advance(index: int, state: State, memory: State, observation: Array) -> tuple[Any, ...]:
        action_key, step_key = jax.random.split(jax.random.fold_in(key, index))
        memory, action = policy.act(action_key, memory, observation)
        return memory, *env.step(step_key, state, action)

    (state, observation), memory = jax.jit(env.reset)(start_key), policy.reset(memory_key)
    episode = _Episode([_bare(state)], [np.asarray(observation)], [], [], [])
    for index in range(min(steps, spec.max_steps)):
        before, (memory, state, row) = state, advance(index, state, memory, observation)
        episode.states.append(_bare(state))
        episode.seen.append(np.asarray(observation := row.next_observation))
        episode.actions.append(row.action)
        episode.arrived.append(arriving_action(before, row.action))
        episode.rewards.append(float(row.reward))
        if row.terminated or row.truncated:
            break
    return episode


def _bare(state: State) -> State:
    while isinstance(state, WrappedState):
        state = state.inner
    return state


def _pace(dt: float | None) -> tuple[int, float]:
    """How many steps lie between two pictures, and how many pictures make a second."""
    stride = int(np.ceil(1 / FASTEST / dt - 1e-6)) if dt else 1
    return stride, max(1 / (stride * dt), 1) if dt else USUAL_RATE


@dataclass(frozen=True)
class _Pose:
    qpos: np.ndarray


def _posed(env: Env, observations: np.ndarray) -> Iterator[tuple["MjModel", _Pose]]:
    """The task gets a row for each of its own steps, since it may add up their speeds."""
    task, count = cast(HasPoses, unwrapped(env)), traits_of(env).steps_per_action
    scene, poses = task.scene(), task.poses(observations.repeat(count, axis=0))[count - 1 :: count]
    return ((scene, _Pose(qpos)) for qpos in np.nan_to_num(poses))


def _enlarged(colours: np.ndarray, height: int) -> np.ndarray:
    factor = max(height // colours.shape[1], 1)
    pixels = (255 * np.moveaxis(colours, 0, -1)).astype(np.uint8)
    return pixels.repeat(factor, axis=0).repeat(factor, axis=1)


def _drawn(shots: Iterable[Any], view: _View) -> Iterator[np.ndarray]:
    """A picture for each shot, which is one already or is a model with its data."""
    import mujoco

    first = next(shots := iter(shots))
    if isinstance(first, np.ndarray):
        yield from itertools.chain([first], shots)
        return
    model, data = first[0], mujoco.MjData(first[0])
    camera = min(model.ncam, 1) - 1 if view.camera is None else view.camera
    if not -1 <= camera < model.ncam:
        raise InputError(f"`camera` is {camera}. This model takes -1 to {model.ncam - 1}.")
    with _renderer(model, view) as renderer:
        for _, found in itertools.chain([first], shots):
            for name in ("qpos", "mocap_pos", "mocap_quat"):
                getattr(data, name)[:] = getattr(found, name, getattr(data, name))
            mujoco.mj_forward(model, data)
            renderer.update_scene(data, camera)
            yield renderer.render()


def _renderer(model: "MjModel", view: _View) -> Any:
    import mujoco

    buffer = model.vis.global_
    buffer.offwidth, buffer.offheight = (
        max(buffer.offwidth, view.width),
        max(buffer.offheight, view.height),
    )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="glfw")  # The refusal below says more.
            return mujoco.Renderer(model, view.height, view.width)
    except Exception as error:  # Each backend fails in its own way.
        raise InputError(
            f"MuJoCo found no OpenGL to draw with ({reason_of(error)}). Without a display, install "
            "OSMesa (apt install libosmesa6) and set MUJOCO_GL=osmesa, or on a machine with a GPU "
            "set MUJOCO_GL=egl."
        ) from error
