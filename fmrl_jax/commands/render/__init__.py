"""``fmrl render``."""
