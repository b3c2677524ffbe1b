"""``fmrl collect``."""
