"""``fmrl robustness``."""
