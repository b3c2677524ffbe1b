"""``fmrl train``."""
