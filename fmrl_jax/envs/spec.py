"""What a task's observations and actions are."""

from dataclasses import dataclass

from fmrl_jax.data.choices import Choices, as_choices, counts_of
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
    """One for each entry of an action. A discrete action has one for each choice."""
    action_low: tuple[float, ...] = ()
    """The least value of each continuous action."""
    action_high: tuple[float, ...] = ()
    """The greatest value of each continuous action."""
    num_actions: Choices = None
    """How many values a discrete action takes, as a tuple if it is several choices; None where
    actions are continuous or absent."""
    first_action: tuple[int, ...] = ()
    """Where a Gymnasium task does not number its choices from 0, its number for each index 0."""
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
        object.__setattr__(self, "num_actions", as_choices(self.num_actions))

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


def one_choice(spec: EnvSpec, user: str) -> int:
    """The size of a task's one discrete action. Any other is refused, on behalf of ``user``."""
    if len(counts := counts_of(spec.num_actions)) != 1:
        raise InputError(
            f"{user} needs one discrete action, and this task has {len(counts)}. Wrap it so that "
            "one index stands for each combination. As it is, it serves collect, fit and compare."
        )
    return counts[0]


def numbering_notes(spec: EnvSpec) -> list[str]:
    """What to know before giving a policy's or a file's action to the task's own code."""
    first = ", ".join(map(str, spec.first_action))
    return [
        f"The task numbers its choices from {first}. Files and policies hold indices from 0, so "
        f"add {first} before you give one to the Gymnasium environment yourself."
    ] * bool(first)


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
