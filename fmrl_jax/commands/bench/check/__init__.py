"""``fmrl bench --check``."""
