"""Removing a frequency from an observation ("Stable basis deep neural policy training")."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from fmrl_jax.errors import InputError

Mask = Literal["corners", "band"]
_EXACT = jax.lax.Precision.HIGHEST


def harmonic_basis(size: int) -> Float[np.ndarray, "size size"]:
    """Make Hartley's real and orthonormal Fourier basis.

    Args:
        size: The length of a vector.

    Returns:
        ``[size, size]``, with a wave in each row. Rows k and ``size - k`` share a frequency.
    """
    angles = 2 * np.pi * np.outer(np.arange(size), np.arange(size)) / size
    return ((np.cos(angles) + np.sin(angles)) / np.sqrt(size)).astype(np.float32)


def highest_frequency(shape: tuple[int, ...], mask: Mask = "corners") -> int:
    """The greatest at which the mask removes anything from images of this shape."""
    if mask not in ("corners", "band") or len(shape) < 2 or min(shape[-2:]) < 2:
        raise InputError(
            f"The mask is {mask!r} and the image has shape {shape}. Choose 'corners' or 'band', "
            "and put a height and a width of 2 or more last."
        )
    return (min if mask == "corners" else max)(shape[-2:]) // 2


def remove_frequency(
    image: Shaped[ArrayLike, "*frames height width"],
    frequency: Int[ArrayLike, ""],
    mask: Mask = "corners",
) -> Float[Array, "*frames height width"]:
    """Remove one spatial frequency from every frame.

    Args:
        image: ``[..., height, width]``.
        frequency: In cycles for each image. It may be traced.
        mask: Of a wave's two frequencies, down and across, ``corners`` looks at the lesser, as
            Algorithm 2 does. ``band`` looks at the greater, as the paper's text does.

    Returns:
        The filtered frames, in the same shape.
    """
    image, frequency = jnp.asarray(image, float), jnp.asarray(frequency)
    highest_frequency(image.shape, mask)

    def along(size: int, strict: bool) -> tuple[Array, Callable[[Array], Array]]:
        """The two waves of that frequency, and a filter for the frequencies that pair with it."""
        basis, index = jnp.asarray(harmonic_basis(size)), np.arange(size)
        exists = jnp.stack([2 * frequency <= size, (frequency > 0) & (2 * frequency < size)])
        waves = basis[jnp.stack([frequency, -frequency]) % size] * exists[:, None]
        past = (np.minimum(index, size - index) - frequency) * (1 if mask == "corners" else -1)

        def paired(x: Array) -> Array:
            spectrum = jnp.matmul(x, basis, precision=_EXACT) * (past >= strict)
            return jnp.matmul(spectrum, basis, precision=_EXACT)

        return waves, paired

    # What goes has rank four, which costs far less than a Fourier transform and its inverse.
    # A wave with that frequency both ways must count once.
    down, paired_down = along(image.shape[-2], True)
    across, paired_across = along(image.shape[-1], False)
    rows = paired_across(jnp.einsum("kh,...hw->...kw", down, image, precision=_EXACT))
    columns = paired_down(jnp.einsum("kw,...hw->...kh", across, image, precision=_EXACT))
    # As one product: the compiler would do elementwise work again for each reader of a pixel.
    left = jnp.concatenate([jnp.broadcast_to(down, columns.shape), columns], axis=-2)
    right = jnp.concatenate([rows, jnp.broadcast_to(across, rows.shape)], axis=-2)
    return image - jnp.einsum("...kh,...kw->...hw", left, right, precision=_EXACT)


def stable_basis_noise(
    key: PRNGKeyArray,
    vector: Float[ArrayLike, " size"],
    basis: Float[ArrayLike, "rows size"] | None = None,
) -> Float[Array, " size"]:
    """Remove a vector's part along one random direction of a basis (Algorithm 1).

    Args:
        key: For the choice of the direction.
        vector: ``[size]``.
        basis: Orthonormal rows of that size; by default ``harmonic_basis``.

    Returns:
        What is left of the vector, ``[size]``.
    """
    vector = jnp.asarray(vector, float)
    rows = jnp.asarray(harmonic_basis(len(vector)) if basis is None else basis)
    direction = jax.random.choice(key, rows)
    return vector - jnp.sum(direction * vector) * direction


def harmonic_transform(
    key: PRNGKeyArray, observation: Shaped[ArrayLike, "..."], mask: Mask = "corners"
) -> Float[Array, "..."]:
    """Remove one frequency, drawn from 1 to the highest, from an observation (Algorithm 2).

    Args:
        key: For the choice of the frequency.
        observation: ``[..., height, width]``. A vector gets ``stable_basis_noise`` instead.
        mask: As in ``remove_frequency``.

    Returns:
        The filtered observation, in the same shape.
    """
    if jnp.ndim(observation) == 1:
        return stable_basis_noise(key, observation)
    highest = highest_frequency(jnp.shape(observation), mask)
    return remove_frequency(observation, jax.random.randint(key, (), 1, highest + 1), mask)


def random_shift(
    key: PRNGKeyArray, image: Shaped[ArrayLike, "*frames height width"]
) -> Float[Array, "*frames height width"]:
    """Shift an image by up to a twentieth of its size, or one pixel (Kostrikov et al. 2020).

    Args:
        key: For the shift, which all frames share.
        image: ``[..., height, width]``.

    Returns:
        The shifted frames, in the same shape. The edges repeat.
    """
    image = jnp.asarray(image)
    size, most = image.shape[-2:], max(min(image.shape[-2:]) // 20, 1)
    padded = jnp.pad(image, [(0, 0)] * (image.ndim - 2) + [(most, most)] * 2, mode="edge")
    for axis, start, length in zip((-2, -1), jax.random.randint(key, (2,), 0, 2 * most + 1), size):  # noqa: B905
        padded = jax.lax.dynamic_slice_in_dim(padded, start, length, padded.ndim + axis)
    return padded.astype(float)


@dataclass(frozen=True)
class Augmentation:
    """The transform that a command's flags name. Equal ones share compiled programs."""

    mask: Mask | None = None
    shift: bool = False

    def __call__(self, key: PRNGKeyArray, observation: Array) -> Array:
        shift_key, mask_key = jax.random.split(key)
        if self.shift:
            observation = random_shift(shift_key, observation)
        if self.mask is not None:
            observation = harmonic_transform(mask_key, observation, self.mask)
        return observation
