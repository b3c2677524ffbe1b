"""An ``Env`` of your own as a task: ``fmrl fit examples/own_task.py:Tank``."""

import jax
import jax.numpy as jnp

from fmrl_jax import Transition
from fmrl_jax.envs import EnvSpec, collect_episodes, make_env


class Tank:
    """A pump fills a leaking tank. Hold the level at 1 m, and never let it pass 2 m."""

    spec = EnvSpec(
        observation_names=("level",),
        action_names=("pump",),
        action_low=(0.0,),
        action_high=(1.0,),
        max_steps=40,  # The library counts the steps, and truncates the episode.
        dt=0.2,
    )

    # These two are optional. Planners and model-based agents score their rollouts with them.
    def reward_fn(self, level: jax.Array, pump: jax.Array, following: jax.Array) -> jax.Array:
        return 1 - jnp.abs(following[0] - 1)

    def done_fn(self, level: jax.Array, pump: jax.Array, following: jax.Array) -> jax.Array:
        return following[0] > 2

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        level = jax.random.uniform(key, (1,), maxval=1.5)
        return level, level

    def step(
        self, key: jax.Array, level: jax.Array, pump: jax.Array
    ) -> tuple[jax.Array, Transition]:
        following = jnp.maximum(level + 0.2 * (pump - 0.6 * jnp.sqrt(level)), 0)
        return following, Transition(
            observation=level,
            action=pump,
            reward=self.reward_fn(level, pump, following),
            next_observation=following,
            terminated=self.done_fn(level, pump, following),
            truncated=jnp.array(False),
        )


def main() -> float:
    """The mean return of random pumping, seen through a noisy gauge."""
    data = collect_episodes(make_env(Tank, noise=0.02), jax.random.key(0), episodes=10)
    return float(data["rewards"].sum() / 10)


if __name__ == "__main__":
    print(f"Random pumping returns {main():.1f} of 40.")
