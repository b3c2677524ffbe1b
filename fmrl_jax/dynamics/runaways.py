"""A mean over members that one runaway cannot spoil."""

import jax.numpy as jnp
from jaxtyping import Array, Float

FAR = 1e6


def without_runaway(
    paths: Float[Array, "members horizon obs"],
) -> tuple[Float[Array, "horizon obs"], Float[Array, "members horizon obs"]]:
    """The mean of paths in standard units, and the paths with a runaway held near the others.

    The farthest member runs away once it is a standard deviation, plus three times the others'
    range, from their mean. Its weight then fades to zero. Short of that, this is the plain mean.

    >>> without_runaway(jnp.array([0.0, 0.5, 1.0, 90.0])[:, None, None])[0].item()
    0.5
    """
    count = len(paths)
    if count == 1:
        return paths[0], paths
    held = jnp.clip(jnp.nan_to_num(paths, nan=FAR), -FAR, FAR)
    # Of two members, the one that is farther from the training rows is the suspect.
    distances = jnp.abs(held - (held.mean(axis=0) if count > 2 else 0))
    suspect = jnp.arange(count)[:, None, None] == distances.argmax(axis=0)
    others = held.mean(axis=0, where=~suspect)
    deviations = jnp.where(suspect, 0, held - others)
    spread = jnp.ptp(deviations, axis=0) if count > 2 else 1 + jnp.abs(others)
    gap, allowed = held.sum(axis=0, where=suspect) - others, 1 + 3 * spread
    weight = jnp.clip(2 - jnp.abs(gap) / allowed, 0, 1)
    mean = jnp.where(weight < 1, others + weight * gap / count, held.mean(axis=0))
    near = others + jnp.clip(gap, -allowed, allowed)
    return mean, jnp.where(suspect & (weight < 1), near, held)
