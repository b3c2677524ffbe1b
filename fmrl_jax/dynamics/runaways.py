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
    Copies of one member count as one.

    >>> without_runaway(jnp.array([0.0, 0.5, 1.0, 90.0])[:, None, None])[0].item()
    0.5
    """
    count = len(paths)
    if count == 1:
        return paths[0], paths
    held = jnp.clip(jnp.nan_to_num(paths, nan=FAR), -FAR, FAR)
    # Members that agree at both ends are copies. Whole paths would be expensive to compare.
    ends = held[:, jnp.array([0, -1])].reshape(count, -1)
    same = (ends[:, None] == ends).all(axis=-1)
    shares = 1 / same.sum(axis=1)
    several = shares.sum() > 2.5
    centre = jnp.average(held, axis=0, weights=shares)
    # Of two members, the one that is farther from the training rows is the suspect.
    distances = jnp.abs(held - jnp.where(several, centre, 0))
    suspect = jnp.moveaxis(same[distances.argmax(axis=0)], -1, 0) & ~same.all()
    others = held.mean(axis=0, where=~suspect)
    deviations = jnp.where(suspect, 0, held - others)
    spread = jnp.where(several, jnp.ptp(deviations, axis=0), 1 + jnp.abs(others))
    suspects = suspect.sum(axis=0)
    gap = jnp.sum(held - others, axis=0, where=suspect) / jnp.maximum(suspects, 1)
    allowed = 1 + 3 * spread
    weight = jnp.clip(2 - jnp.abs(gap) / allowed, 0, 1)
    mean = jnp.where(weight < 1, others + weight * gap * suspects / count, held.mean(axis=0))
    near = others + jnp.clip(gap, -allowed, allowed)
    return mean, jnp.where(suspect & (weight < 1), near, held)
