"""``fmrl report``."""
