"""The five MinAtar games (Young and Tian 2019), as pgx has them in JAX."""

import jax
import jax.numpy as jnp
import pgx
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.envs.time_limit import KeepsTime
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Transition

GAMES = ("asterix", "breakout", "freeway", "seaquest", "space-invaders")
MAX_STEPS = 2500
"""Freeway's own length. The other games have no limit."""


class GameState(struct.PyTreeNode):
    game: pgx.State
    steps: Array


class MinAtarTask(KeepsTime):
    """Each kind of object has a channel. One action in ten repeats the one before."""

    reward_fn = None
    done_fn = None

    def __init__(self, name: str) -> None:
        known = {game.replace("-", ""): game.replace("-", "_") for game in GAMES}
        if (game := known.get("".join(filter(str.isalpha, name.lower())))) is None:
            raise InputError(f"There is no task minatar:{name}. Choose from {', '.join(GAMES)}.")
        self._game = pgx.make(f"minatar-{game}")  # type: ignore[arg-type]
        state = jax.eval_shape(self._game.init, jax.random.key(0))
        *size, channels = state.observation.shape
        self.spec = EnvSpec(
            observation_names=(),
            image_shape=(channels, *size),
            action_names=("action",),
            num_actions=len(state.legal_action_mask),
            max_steps=MAX_STEPS,
        )

    def reset(self, key: PRNGKeyArray) -> tuple[GameState, Array]:
        game = self._game.init(key)
        return GameState(game, jnp.zeros((), jnp.int32)), _image(game)

    def step(
        self, key: PRNGKeyArray, state: GameState, action: Array
    ) -> tuple[GameState, Transition]:
        action = jnp.asarray(action, int)
        game, steps = self._game.step(state.game, action[0], key), state.steps + 1
        late = (steps >= MAX_STEPS) & ~game.terminated
        found = _image(state.game), action, game.rewards[0], _image(game), game.terminated, late
        return GameState(game, steps), Transition(*found)


def _image(game: pgx.State) -> Array:
    return jnp.moveaxis(game.observation, -1, 0).astype(jnp.uint8) * 255
