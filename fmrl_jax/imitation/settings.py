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
    Offline and for cloning, updates: 3,000, or 10,000 for Atari."""
    reward_penalty: float = 0.5
    """IQ-Learn's weight of the squared rewards, which is the χ² penalty. 0 is the plain form."""
    temperature: float | None = None
    """The weight of the entropy: 0.1, or 0.5 for MinAtar. With continuous actions, SQIL only
    starts there and then learns it."""
    learning_rate: float | None = None
    """Adam's initial learning rate: 0.001, or 0.002 for Atari. It falls linearly to a hundredth
    of that."""
    actor_learning_rate: float = 3e-4
    """The initial learning rate of the actor of IQ-Learn or SQIL, where actions are continuous."""
    discount: float = 0.99
    """The discount factor."""
    target_rate: float = 0.01
    """How far the target networks move at each update."""
    hidden: tuple[int, ...] = ()
    """The sizes of the hidden layers: 64 64 for up to 8 observations, and else 256 256; 128 for
    MinAtar and 256 for Atari."""
    layer_norm: Literal["on", "off"] = "on"
    """Whether the critics use layer normalisation."""
    batch_size: int | None = None
    """Transitions in each update: 128; 64 for MinAtar and 32 for Atari; more on an accelerator.
    Online, half are the demonstrator's."""
    num_envs: int | None = None
    """Environments stepped side by side: 1; 16 for MinAtar and 4 for Atari."""
    random_steps: int | None = None
    """The first steps take random actions: 1,000, and at most a quarter of `steps`."""
    buffer_size: int | None = None
    """The learner's own transitions in its replay buffer; by default all, up to a million, or
    100,000 for Atari."""
    updates: float | None = None
    """Updates for each step of the task: 1, or 0.125 for MinAtar and 0.25 for Atari."""
    atari_network: Literal["auto", "small", "dqn"] = "auto"
    """For Atari. small, which auto means, has half of DQN's filters and sees each frame less the
    demonstrations' mean. dqn is the network of Mnih et al. 2015 on plain frames, with 512 hidden
    units, a rate of 0.0001, a temperature of 0.5 and 3,000 updates offline."""


@dataclass(frozen=True, kw_only=True)
class RobustnessSettings:
    """Which changes a policy is played under, and how often."""

    episodes: int = 10
    """Episodes for each measurement. All measurements use the same starting states."""
    changes: tuple[str, ...] = ()
    """The changes to measure; by default all that apply. Images have frequency, brightness,
    contrast, blur, shift, rotation and compression. Vectors have noise."""
    frequencies: tuple[int, ...] = ()
    """The frequencies to remove, in cycles for each image; by default each in turn."""
    mask: Literal["corners", "band"] = "corners"
    """A Fourier component has a vertical and a horizontal frequency. corners removes it by the
    lesser of the two, and band by the greater."""
    vision_model: str = "timm/resnet18.a1_in1k"
    """The ResNet whose features give the perceptual distance, or none."""
