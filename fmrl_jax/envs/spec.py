"""What a task's observations and actions are."""

from dataclasses import dataclass

from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env
from fmrl_jax.settings import freeze


@dataclass(frozen=True, kw_only=True)
class EnvSpec:
    """The static description of a task, found at ``env.spec``. It is hashable.

    Lists and arrays serve in place of tuples.
    """

    observation_names: tuple[str, ...]
    """One for each entry of an observation."""
    action_names: tuple[str, ...] = ()
    """One for each entry of an action. A discrete action has one entry."""
    action_low: tuple[float, ...] = ()
    """The least value of each continuous action."""
    action_high: tuple[float, ...] = ()
    """The greatest value of each continuous action."""
    num_actions: int | None = None
    """How many values a discrete action takes; None where actions are continuous or absent."""
    max_steps: int = 1000
    """The step at which an episode is truncated."""
    dt: float | None = None
    """Seconds for each step."""
    angles: tuple[str, ...] = ()
    """The observations that wrap at 2π."""
    has_reward: bool = True
    """False where the rewards are zeros that mean nothing."""
    observation_range: tuple[float, ...] | None = None
    """Greatest minus least value under random actions. ``ObservationNoise`` measures a None."""
    image_shape: tuple[int, ...] | None = None
    """``(channels, height, width)`` where observations are images of bytes, and have no names."""
    stack: int = 1
    """How many frames those channels hold, oldest first. A first frame fills the whole stack."""

    def __post_init__(self) -> None:
        freeze(self)
        freeze(self, "observation_names", "observation_range", "image_shape")

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of one observation."""
        return self.image_shape or (len(self.observation_names),)


def find_spec(env: Env) -> EnvSpec | None:
    """``env.spec`` if there is one. The ``Env`` protocol does not promise it."""
    spec = getattr(env, "spec", None)
    return spec if isinstance(spec, EnvSpec) else None


def spec_of(env: Env) -> EnvSpec:
    """``env.spec``. A task without one is refused."""
    if (spec := find_spec(env)) is None:
        raise InputError(
            f"{type(env).__name__} does not describe its actions and its time limit. "
            "Give it an attribute `spec` that holds a fmrl_jax.envs.EnvSpec."
        )
    return spec


def require_vectors(spec: EnvSpec, user: str) -> None:
    """Refuse a task of images, on behalf of ``user``, which begins the message."""
    if spec.image_shape:
        raise InputError(
            f"{user} needs observations that are vectors, and this task's are images. Those "
            "serve train dqn, collect, imitate and robustness."
        )


def schema_of(env: Env) -> Schema:
    """What the columns of the task's episodes mean."""
    spec = spec_of(env)
    return Schema(
        observations=spec.observation_names,
        actions=spec.action_names,
        rewards="reward" if spec.has_reward else None,
        angles=spec.angles,
        num_actions=spec.num_actions,
        dt=spec.dt,
    )
