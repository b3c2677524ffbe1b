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
