"""What a task may offer besides its ``spec``."""

from collections.abc import Callable
from dataclasses import dataclass

from jaxtyping import Array

from fmrl_jax.interfaces import Env

StepFunction = Callable[[Array, Array, Array], Array]
"""A pure function of one observation, action and next observation, which returns a scalar."""


@dataclass(frozen=True)
class TaskTraits:
    """The optional attributes of a task. To offer one, give the task an attribute of that name."""

    reward_fn: StepFunction | None = None
    """The reward, if the observations and the action determine it. It scores a model's rollouts."""
    done_fn: StepFunction | None = None
    """The same for whether a step terminates the episode."""
    on_host: bool = False
    """Whether the state lives outside JAX, so that a resumed run must start new episodes."""
    calls_host: bool = False
    """Whether each step is a call to the host, so that more devices only make more calls."""
    steps_per_action: int = 1
    """How many steps of the simulator one step takes. An agent's ``steps`` count those."""
    clip_rewards: bool = False
    """Whether DQN should learn from the signs of the rewards, as is usual for Atari games."""
    ends_early: bool = True
    """Whether an episode can terminate before its time limit."""
    brief_episodes: int = 0
    """Up to this many random episodes take less time to play than their code takes to optimise."""
    most_episodes: int = 2**31
    """How many episodes can be under way at once."""


def traits_of(env: Env | None) -> TaskTraits:
    """Read a task's optional attributes.

    Args:
        env: A task, with or without wrappers. None has only the defaults.

    Returns:
        Its traits, with a default for each that it does not offer.
    """
    defaults = vars(TaskTraits())
    return TaskTraits(**{name: getattr(env, name, default) for name, default in defaults.items()})
