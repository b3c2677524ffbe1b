"""What ``fmrl imitate`` and ``fmrl robustness`` take. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from fmrl_jax.jobs.configs import ColumnConfig, Count, GoalConfig, Number, Out, Sizes
from fmrl_jax.jobs.train_configs import AugmentationConfig, TrainConfig


@dataclass(frozen=True, kw_only=True)
class ImitateConfig(ColumnConfig, AugmentationConfig, TrainConfig):
    """Learn a policy from demonstrations, with no reward."""

    demos: Annotated[tuple[str, ...], arg(metavar="FILE [FILE ...]")] = ()
    """The demonstrations, with their actions."""
    episodes: Count = None
    """Use only the first so many."""
    method: Literal["iq", "sqil", "bc"] = "iq"
    """IQ-Learn, SQIL or behavioural cloning."""
    offline: bool = False
    """IQ-Learn takes no step in the task, which then serves only the score."""
    steps: Count = None
    """Steps of the task, over all environments: 10,000; 50,000 for Atari and 100,000 for MinAtar.
    Offline and for cloning, updates (3,000)."""
    reward_penalty: float = 0.5
    """IQ-Learn's weight of the squared rewards, which is the χ² penalty. 0 is the plain form."""
    temperature: Number = None
    """The weight of the entropy: 0.1, or 0.5 for images. SQIL's actor learns it from there."""
    learning_rate: Number = None
    """The first rate in Adam: 0.001, or 0.0001 for Atari. It falls to a hundredth of that."""
    actor_learning_rate: float = 3e-4
    """The same for the actor of IQ-Learn or SQIL, where actions are continuous."""
    discount: float = 0.99
    """What a reward one step later is worth."""
    target_rate: float = 0.01
    """How far the target networks move at each update."""
    hidden: Sizes = ()
    """The sizes of the hidden layers, as in train."""
    layer_norm: Literal["on", "off"] = "on"
    """Whether the networks of values normalise their layers."""
    batch_size: Count = None
    """Transitions in each update, as in train. Online, half are the demonstrator's."""
    num_envs: Count = None
    """Environments stepped side by side, as in train."""
    random_steps: Count = None
    """The first steps take random actions: 1,000, and at most a quarter of --steps."""
    buffer_size: Count = None
    """The learner's own transitions in its replay buffer, as in train."""
    updates: Number = None
    """Updates for each step of the task, as in train."""


@dataclass(frozen=True)
class RobustnessConfig(GoalConfig):
    """Measure a policy under frequency removal and natural changes, or under noise."""

    folder: Annotated[Positional[Path], arg(metavar="RUN")]
    """A run folder made by train or imitate."""
    _: KW_ONLY
    run: Count = None
    """Only this one of the folder's runs."""
    task: Annotated[str | None, arg(metavar="TASK")] = None
    """The task to play; by default the one it learned in."""
    episodes: int = 10
    """Episodes for each measurement. They start alike in all."""
    changes: Annotated[tuple[str, ...], arg(metavar="NAME [NAME ...]")] = ()
    """Only some of frequency, brightness, contrast, blur, shift, rotation and compression, which
    change images; or noise, which changes vectors."""
    frequencies: Sizes = ()
    """Only these frequencies, in cycles for each image."""
    mask: Literal["corners", "band"] = "corners"
    """Which waves count as one frequency, as in imitate."""
    vision_model: Annotated[str, arg(metavar="ID")] = "timm/resnet18.a1_in1k"
    """The ResNet whose features give the perceptual distance, or none."""
    seed: int = 0
    """The seed of the episodes."""
    out: Out = None
    """The run folder; the same command again resumes it. By default a new one under runs/."""
    checkpoint_every: Annotated[float, arg(metavar="SECONDS")] = 60.0
    """At most this long between checkpoints, if a measurement takes less."""
