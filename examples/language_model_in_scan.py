"""A language model inside your own scan: watch a signal, and flag the value that it least expects.

python examples/language_model_in_scan.py [MODEL]
"""

import sys

import jax
import jax.numpy as jnp

from fmrl_jax.pretrained import LanguageModel

CONTEXT = 60


def main(name: str = "distilbert/distilgpt2") -> jax.Array:
    """The error at each step after the first context. Step 5 has a fault."""
    model = LanguageModel(name)
    signal = jnp.sin(jnp.arange(CONTEXT + 8) * jnp.pi / 5).at[CONTEXT + 5].add(0.9)

    def watch(window: jax.Array, value: jax.Array) -> tuple[jax.Array, jax.Array]:
        expected = model.next_values(window).mode()[-1]
        return jnp.append(window[1:], value), jnp.abs(value - expected)

    return jax.lax.scan(watch, signal[:CONTEXT], signal[CONTEXT:])[1]


if __name__ == "__main__":
    print(f"The greatest surprise came at step {main(*sys.argv[1:]).argmax()}.")
