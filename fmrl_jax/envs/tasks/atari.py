"""Atari games through ale-py, with the preprocessing of Mnih et al. 2015."""

from typing import Any

import gymnasium

from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.envs.tasks.gym_task import GymTask
from fmrl_jax.errors import InputError
from fmrl_jax.extras import require_extra

STACK, MAX_STEPS = 4, 27_000
"""That is half an hour of play."""


class AtariTask(GymTask):
    """Grey frames of 84 by 84, each the brighter of the last two of four. An episode starts after
    up to 30 idle frames, and lasts for all lives. Actions do not stick."""

    family = "atari"
    clip_rewards = True

    def __init__(self, name: str, action_repeat: int = 1) -> None:
        require_extra("atari", "Atari games")
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        known = {key[4:-3].lower(): key for key in gymnasium.registry if key.startswith("ALE/")}
        if (game := known.get("".join(filter(str.isalnum, name.lower())))) is None:
            raise InputError(
                f"There is no task atari:{name}. Name a game such as pong or breakout."
            )
        self._id = game
        super().__init__(name, action_repeat)

    def make(self) -> gymnasium.Env:
        settings: Any = {"frameskip": 1, "repeat_action_probability": 0.0, "obs_type": "grayscale"}
        return gymnasium.wrappers.AtariPreprocessing(gymnasium.make(self._id, **settings))

    def _new(self) -> gymnasium.Env:
        # After any repeat, so that a step adds one frame to the stack.
        return gymnasium.wrappers.FrameStackObservation(super()._new(), STACK)

    def _describe(self, env: Any) -> EnvSpec:
        return EnvSpec(
            observation_names=(),
            image_shape=env.observation_space.shape,
            stack=STACK,
            action_names=("action",),
            num_actions=int(env.action_space.n),
            max_steps=MAX_STEPS,
            dt=1 / 15,
        )
