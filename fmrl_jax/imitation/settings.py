"""The settings of ``imitate`` and of ``measure_robustness``. Nothing here imports JAX."""

from dataclasses import dataclass
from typing import Literal

from fmrl_jax.agents.settings import AgentSettings, AugmentationSettings, OnlineSettings


@dataclass(frozen=True, kw_only=True)
class ImitationSettings(AgentSettings, OnlineSettings, AugmentationSettings):
    """The method and its sizes. What is None or empty is chosen for the task."""

    episodes: int | None = None
    """Use only the first so many demonstrations."""
    method: Literal["iq", "sqil", "bc"] = "iq"
    """IQ-Learn, SQIL or behavioural cloning."""
    offline: bool = False
    """IQ-Learn takes no step in the task, which then serves only the score."""
    steps: int | None = None
    """Steps of the task, over all environments: 10,000; 50,000 for Atari and 100,000 for MinAtar.
    Offline and for cloning, updates (3,000)."""
    reward_penalty: float = 0.5
    """IQ-Learn's weight of the squared rewards, which is the χ² penalty. 0 is the plain form."""
    temperature: float | None = None
    """The weight of the entropy: 0.1, or 0.5 for images. SQIL's actor learns it from there."""
    learning_rate: float | None = None
    """The first rate in Adam: 0.001, or 0.0001 for Atari. It falls to a hundredth of that."""
    actor_learning_rate: float = 3e-4
    """The same for the actor of IQ-Learn or SQIL, where actions are continuous."""
    discount: float = 0.99
    """The factor on a reward that comes one step later."""
    target_rate: float = 0.01
    """How far the target networks move at each update."""
    hidden: tuple[int, ...] = ()
    """The sizes of the hidden layers, as in train."""
    layer_norm: Literal["on", "off"] = "on"
    """Whether the networks of values normalise their layers."""
    batch_size: int | None = None
    """Transitions in each update, as in train. Online, half are the demonstrator's."""
    num_envs: int | None = None
    """Environments stepped side by side, as in train."""
    random_steps: int | None = None
    """The first steps take random actions: 1,000, and at most a quarter of `steps`."""
    buffer_size: int | None = None
    """The learner's own transitions in its replay buffer, as in train."""
    updates: float | None = None
    """Updates for each step of the task, as in train."""


@dataclass(frozen=True, kw_only=True)
class RobustnessSettings:
    """Which changes a policy is played under, and how often."""

    episodes: int = 10
    """Episodes for each measurement. They start alike in all."""
    changes: tuple[str, ...] = ()
    """Only some of frequency, brightness, contrast, blur, shift, rotation and compression, which
    change images; or noise, which changes vectors."""
    frequencies: tuple[int, ...] = ()
    """Only these frequencies, in cycles for each image."""
    mask: Literal["corners", "band"] = "corners"
    """Which waves count as one frequency, as in imitate."""
    vision_model: str = "timm/resnet18.a1_in1k"
    """The ResNet whose features give the perceptual distance, or none."""
