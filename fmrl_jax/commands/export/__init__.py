"""``fmrl export``."""
