"""``fmrl imitate``."""
