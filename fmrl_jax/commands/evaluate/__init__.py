"""``fmrl evaluate``."""
