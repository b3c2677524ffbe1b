"""Asking whether an object follows one of the optional protocols."""

from typing import TypeGuard, TypeVar

Capability = TypeVar("Capability")


def follows(value: object, protocol: type[Capability]) -> TypeGuard[Capability]:
    """Whether the value has all members of the protocol.

    Unlike ``isinstance`` from Python 3.12 on, this sees through a wrapper's ``__getattr__``.
    """
    return not missing_members(value, protocol)


def missing_members(value: object, protocol: type) -> list[str]:
    """The members of the protocol that the value lacks."""
    names = (name for base in protocol.__mro__ for name in vars(base) if name[0] != "_")
    return [name for name in dict.fromkeys(names) if not hasattr(value, name)]


def still_describes(value: object, declaration: str, *methods: str) -> bool:
    """Whether the value's class has a method that describes others, and none was overridden since.

    A subclass that changes what a step does inherits a description of the step that is wrong.
    """
    declaring = next((kind for kind in type(value).__mro__ if declaration in vars(kind)), None)
    return declaring is not None and all(
        getattr(type(value), name) is getattr(declaring, name, None) for name in methods
    )
