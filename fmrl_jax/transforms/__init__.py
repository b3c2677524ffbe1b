"""Invertible changes of coordinates."""

__all__: list[str] = []
