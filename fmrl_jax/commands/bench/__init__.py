"""``fmrl bench``."""
