"""The networks that the methods are built from."""

__all__: list[str] = []
