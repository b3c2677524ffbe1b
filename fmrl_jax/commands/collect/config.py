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
    """Which of the folder's runs to use, counting from 0."""
    network: Function = None
    """The network of the policy's model, if it is your own. A folder stores no code, so name it
    again."""
    episodes: int = 50
    """Episodes to collect."""
    noise: float = 0.0
    """Observation noise, as a share of each dimension's range."""
    physics: Physics = "auto"
    """The engine of a MuJoCo task. auto takes mujoco, the C library, on a CPU where that is
    quicker, and otherwise mjx."""
    action_repeat: int = 1
    """Hold each action for this many steps of the simulator."""
    randomise: Randomise = ()
    """Randomise the task in each episode, such as mass=0.5,2. The range is a log-uniform factor on
    mass, damping, friction, armature, gear or gravity; pendulum has mass, length and gravity.
    mass:BODY scales one body, and mass:each draws a factor for every body. noise and offset take
    shares of each observation's range, and delay takes steps."""
    num_envs: int | None = None
    """Environments stepped side by side; by default one for each episode, up to 256 for each CPU
    core and 4,096 for each accelerator."""
    seed: int = 0
    """The seed of starts, actions and noise."""
    out: Out = None
    """The .npz file to write. By default in a new folder under runs/."""
