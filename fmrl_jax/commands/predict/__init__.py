"""``fmrl predict``."""
