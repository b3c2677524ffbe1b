"""``fmrl forecast``."""
