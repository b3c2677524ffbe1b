"""``fmrl reward``."""
