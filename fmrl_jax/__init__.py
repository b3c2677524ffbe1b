"""Model-based reinforcement learning with foundation models, in JAX."""
