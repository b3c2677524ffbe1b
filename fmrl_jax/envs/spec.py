"""What a task's observations and actions are."""

from dataclasses import dataclass

from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env


@dataclass(frozen=True, kw_only=True)
class EnvSpec:
    """The static description of a task, found at ``env.spec``. It is hashable."""

    observation_names: tuple[str, ...]
    action_names: tuple[str, ...] = ()
    action_low: tuple[float, ...] = ()
    action_high: tuple[float, ...] = ()
    num_actions: int | None = None
    """How many values a discrete action takes; None where actions are continuous or absent."""
    max_steps: int = 1000
    """The step at which an episode is truncated."""
    dt: float | None = None
    """Seconds for each step."""
    angles: tuple[str, ...] = ()
    """The observations that wrap at 2π."""
    has_reward: bool = True
    observation_range: tuple[float, ...] | None = None
    """Greatest minus least value under random actions. ``ObservationNoise`` measures a None."""
    image_shape: tuple[int, ...] | None = None
    """``(channels, height, width)`` where observations are images of bytes, and have no names."""
    stack: int = 1
    """How many frames those channels hold, oldest first. A first frame fills the whole stack."""

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.image_shape or (len(self.observation_names),)


def spec_of(env: Env) -> EnvSpec:
    """``env.spec``, which the ``Env`` protocol does not promise."""
    spec = getattr(env, "spec", None)
    if not isinstance(spec, EnvSpec):
        raise InputError(
            f"{type(env).__name__} does not describe its actions and its time limit. "
            "Give it an attribute `spec` that holds a fmrl_jax.envs.EnvSpec."
        )
    return spec


def require_vectors(spec: EnvSpec, user: str) -> None:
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
