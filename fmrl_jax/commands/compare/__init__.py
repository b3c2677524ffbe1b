"""``fmrl compare``."""
