"""Short programs that use fmrl-jax from JAX code. The tests run them."""
