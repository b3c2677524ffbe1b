"""``fmrl finetune``."""
