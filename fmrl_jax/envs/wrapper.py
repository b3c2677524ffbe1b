"""What the wrappers share."""

from typing import Any, Protocol, TypeVar, runtime_checkable

from jaxtyping import Array

from fmrl_jax.interfaces import Env, State
from fmrl_jax.pytrees import Node

Kind = TypeVar("Kind")


@runtime_checkable
class Observed(Protocol):
    """A task's state that shows the observation to act on next, as all of ours do."""

    @property
    def observation(self) -> Array: ...


class WrappedState(Node):
    """The wrapped task's state, and the observation to act on next."""

    inner: State
    observation: Array


class Wrapper:
    """Holds a task as ``env``, and shows its public attributes, such as ``spec``."""

    def __init__(self, env: Env) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        # `copy` and `pickle` look up attributes before `env` is set.
        if name == "env" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.env!r})"


def unwrapped(env: Env) -> Env:
    """The task inside all of our wrappers."""
    while isinstance(env, Wrapper):
        env = env.env
    return env


def wrappers_of(env: Env, *kinds: type[Kind]) -> list[Kind]:
    """Its wrappers of these kinds, from the outermost."""
    if not isinstance(env, Wrapper):
        return []
    inner = wrappers_of(env.env, *kinds)
    return [env, *inner] if isinstance(env, kinds) else inner
