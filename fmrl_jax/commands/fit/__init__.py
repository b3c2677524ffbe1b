"""``fmrl fit``."""
