"""``fmrl control``."""
