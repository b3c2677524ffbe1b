"""The learners of imitation. Their ``data`` is a buffer from ``load_demonstrations``."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from fmrl_jax.agents.dqn import Augment, augmented
from fmrl_jax.agents.networks import Encoder, ImageEncoder, encoder_for
from fmrl_jax.agents.online import OnlineLearner, OnlineState, joined
from fmrl_jax.agents.schedules import Count, is_steady, make_updates, updates_due
from fmrl_jax.data.frame_replay import FrameReplay
from fmrl_jax.data.replay import Replay
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.errors import InputError
from fmrl_jax.imitation.methods import Continuous, ContinuousCloning, Discrete, Method
from fmrl_jax.interfaces import Hparams, Info, Policy, State
from fmrl_jax.nets.convolutions import usual_layers
from fmrl_jax.pytrees import Node
from fmrl_jax.settings import freeze

DEFAULTS = {
    "learning_rate": 1e-3,
    "discount": 0.99,
    "target_rate": 0.01,
    "temperature": 0.1,
    "reward_penalty": 0.5,
}
BACKGROUND_FRAMES = 512


class Imitator(Node):
    """An agent, with the two hparams that its exported reward depends on."""

    agent: State
    discount: Array
    temperature: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class _Imitation:
    method: Method = "iq"
    """IQ-Learn, SQIL or behavioural cloning."""
    hidden: tuple[int, ...] = (64, 64)
    """The sizes of the hidden layers."""
    layer_norm: bool = True
    """Whether the networks of values normalise their layers."""
    batch_size: int = 128
    """Transitions in each update."""
    transform: Augment | None = None
    """Applied to every observation of a batch, such as ``harmonic_transform``."""
    atari_network: Literal["small", "dqn"] = "dqn"
    """For stacked frames: DQN's network, or a small one that sees them less their mean.
    ``imitate`` takes the small one, with the sizes and rates that ``prepare_imitator`` gives."""

    hparam_names = (*DEFAULTS, "actor_learning_rate", "decay_steps")

    def __post_init__(self) -> None:
        freeze(self)
        if self.atari_network not in ("small", "dqn"):
            raise InputError(f"`atari_network` is {self.atari_network!r}. Choose small or dqn.")

    def _method(self, spec: EnvSpec) -> Any:
        continuous = ContinuousCloning if self.method == "bc" else Continuous
        kind = continuous if spec.num_actions is None else Discrete
        online = isinstance(self, OnlineLearner)
        return kind(self.method, spec, online, self.hidden, self.layer_norm)

    def _create(self, key: PRNGKeyArray, hparams: Hparams, spec: EnvSpec, data: PyTree) -> Imitator:
        if self.method not in get_args(Method):
            raise InputError(f"There is no method {self.method!r}. Choose 'iq', 'sqil' or 'bc'.")
        hparams = {**DEFAULTS, **hparams}
        agent = self._method(spec).create(key, hparams, self._encoder(spec, data))
        return Imitator(
            agent, *(jnp.asarray(hparams[x], float) for x in ("discount", "temperature"))
        )

    def _encoder(self, spec: EnvSpec, data: PyTree) -> Encoder | ImageEncoder:
        """One whose scaling comes from the demonstrations."""
        if not spec.image_shape:
            seen = jnp.asarray(data.transitions.observation[:, 0])
            # Rounding gives even a constant a spread, which would be magnified.
            varies = jnp.ptp(seen, axis=0) > 1e-6 * jnp.abs(seen).max(axis=0)
            return encoder_for(spec, seen.mean(axis=0), jnp.where(varies, seen.std(axis=0), 0))
        if spec.stack == 1 or self.atari_network == "dqn":
            return encoder_for(spec)
        some = data.frames[:: -(-len(data.frames) // BACKGROUND_FRAMES), 0]
        layers = tuple((filters // 2, *rest) for filters, *rest in usual_layers(spec.image_shape))
        # One channel serves every channel of the stack, whether its frames are grey or coloured.
        background = jnp.mean(some, axis=(0, 1), dtype=float)[None]
        return ImageEncoder(spec.image_shape, layers, background)

    def _update(
        self,
        key: PRNGKeyArray,
        state: Imitator,
        hparams: Hparams,
        spec: EnvSpec,
        buffers: tuple[Replay | FrameReplay, ...],
        done: Array,
    ) -> Imitator:
        """The first buffer is the demonstrator's. ``done`` counts the learner's steps."""
        hparams, keys = {**DEFAULTS, **hparams}, jax.random.split(key, 4)
        left = jnp.maximum(1 - done / hparams.get("decay_steps", jnp.inf), 0.01)
        hparams |= {name: left * x for name, x in hparams.items() if name.endswith("learning_rate")}
        size = max(self.batch_size // len(buffers), 1)
        # The reward becomes 1 for the demonstrator and 0 for us, so no method reads the task's.
        parts = [
            buffer.sample(keys[place], size).replace(reward=jnp.full(size, float(place == 0)))
            for place, buffer in enumerate(buffers)
        ]
        batch = augmented(keys[2], joined(*parts), self.transform)
        agent = self._method(spec).update(keys[3], state.agent, batch, hparams)
        return state.replace(agent=agent)

    def _export(self, state: Imitator, spec: EnvSpec) -> Policy:
        return self._method(spec).export(state.agent, state.discount, state.temperature)


@dataclass(frozen=True, kw_only=True, eq=False)
class OfflineImitationLearner(_Imitation):
    """The ``Learner`` of IQ-Learn or cloning from demonstrations alone. A step is one update.

    Its hparams, all optional, are ``learning_rate``, ``actor_learning_rate``, ``discount``,
    ``target_rate``, ``temperature``, ``reward_penalty`` and ``decay_steps``, over which the rates
    fall.
    """

    spec: EnvSpec
    """The description of the task that was demonstrated."""

    def init(self, key: PRNGKeyArray, hparams: Hparams, data: Replay | FrameReplay) -> State:
        """Start one run.

        Args:
            key: From the run's seed.
            hparams: The run's rates.
            data: The ``buffer`` of the demonstrations.

        Returns:
            The state before training.
        """
        if self.method == "sqil":
            raise InputError("SQIL learns from its own steps. Use OnlineImitationLearner.")
        key, agent_key = jax.random.split(key)
        return key, jnp.zeros((), int), self._create(agent_key, hparams, self.spec, data)

    def step(
        self, state: State, hparams: Hparams, data: Replay | FrameReplay
    ) -> tuple[State, Info]:
        """Make one update.

        Args:
            state: From ``init`` or from the step before.
            hparams: The run's rates.
            data: The ``buffer`` of the demonstrations.

        Returns:
            The next state, and the ``loss``.
        """
        (key, update_key), (_, done, imitator) = jax.random.split(state[0]), state
        imitator = self._update(update_key, imitator, hparams, self.spec, (data,), done)
        return (key, done + 1, imitator), self._method(self.spec).info(imitator.agent)

    def export(self, state: State) -> Policy:
        """Take the policy out of a state.

        Args:
            state: From ``step``.

        Returns:
            An ``IqPolicy``, or for cloning an ``Actor`` or a ``QPolicy``.
        """
        return self._export(state[2], self.spec)


@dataclass(frozen=True, kw_only=True, eq=False)
class OnlineImitationLearner(_Imitation, OnlineLearner):
    """The ``Learner`` of IQ-Learn or SQIL in a task, with the hparams of the offline one.

    Half of each batch is the demonstrator's, and half its own.
    """

    updates: float = 1.0
    """Updates for each transition."""
    update_every: int = 1
    """The updates of this many steps are made together."""

    def export(self, state: OnlineState) -> Policy:
        return self._export(state.agent, self.spec)

    def _new_agent(
        self, key: PRNGKeyArray, hparams: Hparams, data: PyTree, replay: Replay
    ) -> Imitator:
        if self.method == "bc":
            raise InputError("Cloning takes no steps in a task. Use OfflineImitationLearner.")
        return self._create(key, hparams, self.spec, data)

    def _behaviour(self, agent: Imitator, hparams: Hparams) -> Policy:
        return self._method(self.spec).behaviour(agent.agent, {**DEFAULTS, **hparams})

    def _learn(
        self,
        key: PRNGKeyArray,
        agent: Imitator,
        hparams: Hparams,
        data: PyTree,
        replay: Replay,
        since: Count,
    ) -> tuple[Imitator, Info]:
        def update(index: Array, agent: Imitator) -> Imitator:
            own_key = jax.random.fold_in(key, index)
            return self._update(own_key, agent, hparams, self.spec, (data, replay), replay.written)

        agent = make_updates(update, agent, since, self.update_every, self.updates * self.num_envs)
        return agent, self._method(self.spec).info(agent.agent)

    def _work(self, since: int) -> Hashable | None:
        rhythm = self.update_every, self.updates * self.num_envs
        return None if is_steady(*rhythm) else updates_due(since, *rhythm)
