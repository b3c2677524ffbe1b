"""What ``fmrl collect`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Function, GoalConfig, Out, Physics, Randomise


@dataclass(frozen=True)
class CollectConfig(GoalConfig):
    """Roll out a random or a trained policy and save the episodes."""

    task: Annotated[Positional[str], arg(metavar="TASK")]
    """cartpole-swingup, halfcheetah, hopper, walker2d, swimmer, pendulum, brax:NAME, gym:ID,
    minatar:GAME, atari:GAME, dmc:DOMAIN-TASK, playground:NAME, an MJCF file, or your own Env as
    MODULE:NAME."""
    _: KW_ONLY
    policy: Annotated[Path | None, arg(metavar="RUN")] = None
    """A run folder made by train or imitate. By default the actions are random."""
    run: int = 0
    """Which of the folder's runs."""
    network: Function = None
    """For a policy whose model has a network of your own: that network again."""
    episodes: int = 50
    """Episodes to collect."""
    noise: float = 0.0
    """Observation noise, as a share of each dimension's range."""
    physics: Physics = "auto"
    """What steps a MuJoCo task. auto takes C MuJoCo on a CPU where that is quicker, else MJX."""
    action_repeat: int = 1
    """The simulator's steps for each action."""
    randomise: Randomise = ()
    """What each episode draws anew, log-uniformly: factors on mass, damping, friction, armature,
    gear and gravity, or for pendulum on mass, length and gravity. mass:BODY is one part's, and
    mass:each gives every part its own. Also noise and offset, as shares of the range, and delay, in
    steps."""
    num_envs: int | None = None
    """Environments stepped side by side; by default one for each episode, up to 256 for each CPU
    core and 4,096 for each accelerator."""
    seed: int = 0
    """The seed of starts, actions and noise."""
    out: Out = None
    """The .npz file to write. By default in a new folder under runs/."""
