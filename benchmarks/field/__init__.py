"""Public benchmarks of identification and control."""
