"""Changes to what a policy sees: natural ones to images, and noise on vectors.

An image is ``[channels, height, width]``, from 0 to 255. At a strength of 0, a change does nothing.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.fft import dctn, idctn
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from fmrl_jax.backend.precision import full_precision
from fmrl_jax.interfaces import Policy, State
from fmrl_jax.pytrees import Node
from fmrl_jax.transforms.frequencies import Mask, remove_frequency

BLOCK = 8
Strength: TypeAlias = Array | float


def brightness(image: Array, strength: Strength) -> Array:
    """Adds this share of the range."""
    return image + 255 * strength


def contrast(image: Array, strength: Strength) -> Array:
    """Moves each pixel this share of the way to its frame's mean."""
    return image + strength * (image.mean(axis=(1, 2), keepdims=True) - image)


@full_precision
def blur(image: Array, strength: Strength) -> Array:
    """A Gaussian whose deviation is this many pixels."""

    def weights(size: int) -> Array:
        distances = np.subtract.outer(np.arange(size), np.arange(size))
        return jax.nn.softmax(-0.5 * (distances / jnp.maximum(strength, 1e-3)) ** 2)

    return weights(image.shape[1]) @ image @ weights(image.shape[2]).T


def shift(image: Array, strength: Strength) -> Array:
    """This many pixels down and to the right."""
    rows, columns = np.indices(image.shape[1:])
    return _read(image, rows - strength, columns - strength)


def rotation(image: Array, strength: Strength) -> Array:
    """This many degrees anticlockwise, about the centre."""
    centre = (np.array(image.shape[1:]) - 1) / 2
    down, across = np.indices(image.shape[1:]) - centre[:, None, None]
    cosine, sine = jnp.cos(jnp.radians(strength)), jnp.sin(jnp.radians(strength))
    return _read(
        image, centre[0] + cosine * down + sine * across, centre[1] + cosine * across - sine * down
    )


def compression(image: Array, strength: Strength) -> Array:
    """As in JPEG, rounds the cosine transform of each block: by this step for its mean, and by one
    more for each step up in frequency."""
    channels, height, width = image.shape
    padded = jnp.pad(image, ((0, 0), (0, -height % BLOCK), (0, -width % BLOCK)), mode="edge")
    blocks = padded.reshape(channels, -1, BLOCK, padded.shape[2] // BLOCK, BLOCK)
    steps = jnp.maximum(strength, 1e-3) * (1 + np.add.outer(*[np.arange(BLOCK)] * 2))[:, None]
    rounded = jnp.round(dctn(blocks, axes=(2, 4), norm="ortho") / steps) * steps
    return idctn(rounded, axes=(2, 4), norm="ortho").reshape(padded.shape)[:, :height, :width]


def _read(image: Array, rows: Array | np.ndarray, columns: Array | np.ndarray) -> Array:
    return jax.vmap(lambda frame: map_coordinates(frame, [rows, columns], 1, "nearest"))(image)


NATURAL: dict[str, Callable[[Array, Strength], Array]] = {
    change.__name__: change for change in (brightness, contrast, blur, shift, rotation, compression)
}
IMAGE_CHANGES = ("frequency", *NATURAL)


class Change(Node):
    """One of ``IMAGE_CHANGES`` by its index, or noise. All of them share a compiled program."""

    kind: ArrayLike
    strength: ArrayLike
    """For noise, each dimension's deviation."""
    mask: Mask = struct.field(pytree_node=False, default="corners")

    def __call__(self, key: PRNGKeyArray, observation: Array) -> Array:
        observation = jnp.asarray(observation, float)
        if observation.ndim == 1:
            return observation + self.strength * jax.random.normal(key, observation.shape)

        def without(image: Array, frequency: Array) -> Array:
            return remove_frequency(image, frequency.astype(int), self.mask)

        natural = [lambda *x, f=f: jnp.clip(f(*x), 0, 255) for f in NATURAL.values()]
        return jax.lax.switch(self.kind, [without, *natural], observation, self.strength)


class StaticPolicy(Node):
    """Carries a policy that is no pytree into a compiled program."""

    reset: Callable[..., State] = struct.field(pytree_node=False)
    act: Callable[..., tuple[State, Array]] = struct.field(pytree_node=False)


class Disturbed(Node):
    """A ``Policy`` that sees every observation changed."""

    policy: Policy
    change: Change

    def reset(self, key: PRNGKeyArray) -> State:
        return self.policy.reset(key)

    def act(self, key: PRNGKeyArray, memory: State, observation: Array) -> tuple[State, Array]:
        # The policy keeps its own key, so a change of strength 0 repeats the clean episodes.
        seen = self.change(jax.random.fold_in(key, 2**31 - 1), observation)
        return self.policy.act(key, memory, seen)
