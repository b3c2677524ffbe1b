"""The hot paths as fixed pieces of work, and how they are measured."""

__all__: list[str] = []
