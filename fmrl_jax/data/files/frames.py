"""Episodes of images, which hold each distinct frame once.

An observation is a row of indices into ``frames``: one for each frame of its stack.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from fmrl_jax.data.files.roles import ARRAY_KEYS
from fmrl_jax.data.files.tables import as_array, known_shape
from fmrl_jax.errors import InputError

_OBSERVATIONS = ARRAY_KEYS["observations"] + ARRAY_KEYS["next_observations"]
Pixels = TypeVar("Pixels", np.ndarray, jax.Array)
MOST_FRAMES = 2**24
"""The readers pass indices through float32."""


class FrameStore:
    """Gives each distinct frame of some ``[channels, height, width]`` images an index."""

    def __init__(self, shape: tuple[int, ...], stack: int) -> None:
        self.stack, self.frame_shape = stack, (shape[0] // stack, *shape[1:])
        self._indices: dict[bytes, int] = {}

    def add(self, images: np.ndarray) -> np.ndarray:
        """The ``[..., stack]`` indices of images of bytes."""
        known, frames = self._indices, images.reshape(-1, *self.frame_shape)
        found = [known.setdefault(frame.tobytes(), len(known)) for frame in frames]
        if len(known) > MOST_FRAMES:
            raise InputError(f"That makes over {MOST_FRAMES:,} frames. Use fewer episodes.")
        return np.array(found, np.int32).reshape(*images.shape[:-3], self.stack)

    def frames(self) -> np.ndarray:
        """All distinct frames so far, ``[frames, channels, height, width]``."""
        return np.frombuffer(b"".join(self._indices), np.uint8).reshape(-1, *self.frame_shape)


def images_at(frames: Pixels, indices: np.ndarray | jax.Array) -> Pixels:
    """``[..., channels, height, width]`` images from their ``[..., stack]`` indices."""
    channels = indices.shape[-1] * frames.shape[1]
    return frames[indices].reshape(*indices.shape[:-1], channels, *frames.shape[2:])


def image_shape(arrays: Mapping[str, Any]) -> tuple[int, ...] | None:
    """That of one observation, if the arrays or their first episode hold images."""
    for key, value in arrays.items():
        if key in _OBSERVATIONS and not isinstance(value, Mapping):
            shape = known_shape(value) or as_array("The data", key, value).shape
            if "frames" in arrays and len(shape) == 2 and len(arrays["frames"].shape) == 4:
                channels, *size = arrays["frames"].shape[1:]
                return (shape[1] * channels, *size)
            return tuple(shape[-3:]) if len(shape) > 3 else None
        if str(key).startswith("episode_") and isinstance(value, Mapping):
            return image_shape(value)
    return None


def as_indices(source: str, arrays: Mapping[str, Any], store: FrameStore) -> dict[str, Any]:
    """The same arrays, with the store's indices in place of images that have its sizes.

    Channels may come first or last. Values run from 0 to 255, or from 0 to 1.
    """
    frames = np.asarray(arrays["frames"]) if "frames" in arrays else None
    wanted = (store.stack * store.frame_shape[0], *store.frame_shape[1:])

    def convert(key: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return as_indices(source, value, store)
        if key not in _OBSERVATIONS:
            return value
        value = np.asarray(value)
        if frames is None:
            return store.add(_as_bytes(source, value, wanted))
        if value.dtype.kind not in "iu" or not np.all((value >= 0) & (value < len(frames))):
            raise InputError(f"{source}: '{key}' names frames that it lacks. Collect it again.")
        parts = np.array_split(value, len(value) // 1024 + 1)
        return np.concatenate(
            [store.add(_as_bytes(source, images_at(frames, part), wanted)) for part in parts]
        )

    return {key: convert(key, value) for key, value in arrays.items() if key != "frames"}


def _as_bytes(source: str, images: np.ndarray, wanted: tuple[int, ...]) -> np.ndarray:
    if images.shape[-3:] != wanted and images.ndim > 3:
        images = np.moveaxis(images, -1, -3)
    if images.shape[-3:] != wanted:
        raise InputError(f"{source} has observations of several shapes. Give each {wanted}.")
    if (
        images.dtype.kind not in "biuf"
        or not 0 <= images.min(initial=0) <= images.max(initial=0) <= 255
    ):
        raise InputError(f"{source} has pixels outside 0 to 255. Save them as bytes.")
    if images.max(initial=0) <= 1:
        images = images * np.uint8(255)
    return np.rint(images).astype(np.uint8) if images.dtype.kind == "f" else images.astype(np.uint8)


def picture(image: np.ndarray | jax.Array, stack: int) -> np.ndarray:
    """``[..., 3, height, width]`` colours from 0 to 1: the latest frame, a hue for each channel."""
    count = image.shape[-3] // stack
    hues = np.arange(count)[:, None] / count - np.arange(3) / 3
    colours = np.ones((1, 3)) if count == 1 else np.clip(0.5 + np.cos(2 * np.pi * hues), 0, 1)
    latest = np.asarray(image)[..., -count:, :, :] / 255
    return np.clip(np.einsum("...chw,ck->...khw", latest, colours), 0, 1).astype(np.float32)
