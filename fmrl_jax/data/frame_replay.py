"""A replay buffer of images, which stores each frame once, as bytes."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray, UInt8

from fmrl_jax.backend.batching import unbatched
from fmrl_jax.data.files.frames import images_at
from fmrl_jax.data.replay import Replay
from fmrl_jax.interfaces import Transition
from fmrl_jax.pytrees import Node


class FrameReplay(Node):
    """It is added to and sampled like a ``Replay``, whose observations here are indices."""

    indices: Replay
    frames: UInt8[Array, "rows envs channels height width"]
    complete: bool = struct.field(pytree_node=False, default=False)
    """Whether it was made whole, from recordings. It then takes no more rows."""

    @classmethod
    def create(cls, example: Transition, rows: int, stack: int) -> "FrameReplay":
        """An empty buffer for rows like ``example``, whose images are ``stack`` frames each."""
        envs, channels, *size = example.observation.shape
        places: Any = jax.ShapeDtypeStruct((envs, stack), jnp.int32)
        indices = Replay.create(example.replace(observation=places, next_observation=places), rows)
        return cls(indices, jnp.zeros((rows + stack, envs, channels // stack, *size), jnp.uint8))

    @property
    def written(self) -> Array:
        return self.indices.written

    def add(self, row: Transition) -> "FrameReplay":
        """An episode must start with its first frame repeated through the stack."""
        count, channels = unbatched(self.written), self.frames.shape[2]
        here, following = count % len(self.frames), (count + 1) % len(self.frames)
        last = jax.tree.map(lambda leaf: leaf[:, 0], self.indices.latest(1))
        fresh = last.terminated | last.truncated | (count == 0)
        seen = jnp.where(fresh[:, None], here, last.next_observation)
        after = jnp.roll(seen, -1, axis=1).at[:, -1].set(following)
        frames = self.frames
        for place, images in ((here, row.observation), (following, row.next_observation)):
            frames = jax.lax.dynamic_update_index_in_dim(frames, images[:, -channels:], place, 0)
        indices = self.indices.add(row.replace(observation=seen, next_observation=after))
        return FrameReplay(indices, frames)

    def cut(self) -> "FrameReplay":
        """End every environment's episode at its latest step."""
        return self.replace(indices=self.indices.cut())

    def sample(self, key: PRNGKeyArray, count: int) -> Transition:
        """Transitions drawn uniformly, with replacement.

        An episode's first frame takes the place of the last one before it. After a termination
        that one does not count, and a step that met a time limit gives way to the latest step.
        """
        ages, envs = self.indices.draw(key, count)
        if not self.complete:
            drawn = self.indices.at(ages, envs)
            ages = jnp.where(drawn.truncated & ~drawn.terminated, 0, ages)
        found, frames = self.indices.at(ages, envs), jnp.asarray(self.frames)

        def images(rows: Array) -> Array:
            places = rows.astype(int) * frames.shape[1] + envs[:, None]
            return images_at(frames.reshape(-1, *frames.shape[2:]), places)

        return found.replace(
            observation=images(found.observation), next_observation=images(found.next_observation)
        )
