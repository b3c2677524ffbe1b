"""Training an ensemble on episodes that are simulated inside the same compiled program."""

from dataclasses import dataclass, fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.backend.batching import select
from fmrl_jax.data.replay import Replay
from fmrl_jax.data.windows import Past, Window
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.learner import EnsembleLearner, EnsembleState
from fmrl_jax.dynamics.training_data import TrainingData
from fmrl_jax.envs.excitation import Excitation
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.envs.time_limit import episodic
from fmrl_jax.interfaces import Env, Hparams, Info, State, Transition

LANES = 128
SPARE_ROWS = 128
"""A lane keeps so many steps beyond those of one window."""
DIVERGED = 1e3
"""An episode ends where an observation passes so many deviations."""
# Held-out episodes come from the children of a seed's key, so these must not.
_STREAM = 2**31 - 5


class Lane(struct.PyTreeNode):
    task: State
    observation: Array
    signal: State
    left: Array
    """The steps until its episode is cut off."""


class Stream(struct.PyTreeNode):
    key: PRNGKeyArray
    lanes: Lane
    replay: Replay
    """In standard units."""


class StreamState(EnsembleState):
    streams: Any
    """A ``Stream`` for each member."""


@dataclass(frozen=True, kw_only=True)
class StreamLearner(EnsembleLearner):
    """An ``EnsembleLearner`` whose members each play their own ever fresh episodes.

    A step advances every environment once under ``Excitation``, and then trains on windows of the
    latest steps, which a small ring holds. Of its data it reads the scales and the validation.

    Attributes:
        env: The task. Its state must live on the device.
        num_envs: The environments of each member.
    """

    env: Env
    num_envs: int = LANES

    @classmethod
    def of(cls, learner: EnsembleLearner, env: Env, num_envs: int) -> "StreamLearner":
        """The learner with the same sizes, on this task."""
        sizes: Any = {x.name: getattr(learner, x.name) for x in fields(EnsembleLearner)}
        return cls(env=env, num_envs=num_envs, **sizes | {"brief": False})

    @property
    def ring_rows(self) -> int:
        """The steps that each environment keeps."""
        return self.training_rows + self.loss_horizon + SPARE_ROWS

    @property
    def member_axes(self) -> StreamState:
        return StreamState(coordinates=None, members=0, streams=0)

    def init(self, key: PRNGKeyArray, hparams: Hparams, data: TrainingData) -> StreamState:
        state = super().init(key, hparams, data)

        def one(key: PRNGKeyArray) -> Stream:
            key, start_key = jax.random.split(jax.random.fold_in(key, _STREAM))
            lanes = jax.vmap(self._start)(jax.random.split(start_key, self.num_envs))
            # The first episodes end at all times, so that later ones are at all their stages.
            shares = np.arange(1, self.num_envs + 1) / self.num_envs
            lanes = lanes.replace(left=jnp.ceil(lanes.left * shares).astype(int))
            _, row = jax.eval_shape(self._advance, key, lanes, data.coordinates)
            return Stream(key, lanes, Replay.create(row, self.ring_rows))

        return StreamState(state.coordinates, state.members, jax.vmap(one)(state.members.key))

    def step(  # type: ignore[override]
        self, state: StreamState, hparams: Hparams, data: TrainingData
    ) -> tuple[StreamState, Info]:
        def flow(stream: Stream) -> tuple[Stream, Window]:
            key, step_key, batch_key = jax.random.split(stream.key, 3)
            lanes, row = self._advance(step_key, stream.lanes, state.coordinates)
            replay = stream.replay.add(row)
            return Stream(key, lanes, replay), self._windows(batch_key, replay, state.coordinates)

        streams, batches = jax.vmap(flow)(state.streams)
        trained, info = self.descend(state, hparams, lambda key, member, batch: batch, batches)
        return StreamState(state.coordinates, trained.members, streams), info

    def _start(self, key: PRNGKeyArray) -> Lane:
        spec, (task_key, signal_key) = spec_of(self.env), jax.random.split(key)
        signal = Excitation(spec).reset(signal_key)
        return Lane(*episodic(self.env).reset(task_key), signal, jnp.array(spec.max_steps))

    def _advance(
        self, key: PRNGKeyArray, lanes: Lane, coordinates: Coordinates
    ) -> tuple[Lane, Transition]:
        """One step of each lane, with the model's columns in standard units."""
        spec, schema = spec_of(self.env), coordinates.schema
        observed = np.array([spec.observation_names.index(x) for x in schema.observations])
        applied = np.array([spec.action_names.index(x) for x in schema.actions], int)

        def one(keys: PRNGKeyArray, lane: Lane) -> tuple[Lane, Transition]:
            signal, action = Excitation(spec).act(keys[0], lane.signal, lane.observation)
            task, row = episodic(self.env).step(keys[1], lane.task, action)
            before, after = (
                coordinates.observations.transform(x[observed])
                for x in (row.observation, row.next_observation)
            )
            sound = (jnp.abs(after) < DIVERGED).all() & jnp.isfinite(row.reward)
            reward = coordinates.rewards.transform(row.reward) if coordinates.rewards else 0.0
            ended = row.terminated | row.truncated | ~sound | (lane.left <= 1)
            action = coordinates.standard_actions(action[applied]) if len(applied) else jnp.zeros(0)
            stored = Transition(
                before,
                action,
                jnp.where(sound, reward, 0),
                jnp.where(sound, after, before),
                ~sound,
                ended,
            )
            following = Lane(task, row.next_observation, signal, lane.left - 1)
            return select(ended, self._start(keys[2]), following), stored

        return jax.vmap(one)(jax.random.split(key, (self.num_envs, 3)), lanes)

    def _windows(self, key: PRNGKeyArray, replay: Replay, coordinates: Coordinates) -> Window:
        """A transition that the ring marks as terminated has diverged, and counts nowhere."""
        draw_key, cut_key = jax.random.split(key)
        rows, (ages, envs) = self.training_rows, replay.draw(draw_key, self.batch_size)
        # Whole windows lie between the newest rows and the oldest.
        room = jnp.maximum(replay.filled - rows - self.loss_horizon + 2, 1)
        ages = jnp.minimum(self.loss_horizon - 1 + ages * room // replay.filled, replay.filled - 1)
        past, steps, mask = replay.windows_at(ages, envs, rows, self.loss_horizon)
        if past is None:
            past = Past(steps.observation[:, :0], steps.action[:, :0], mask[:, :0])
        context, actions, real = jax.vmap(Past.context)(past, steps.observation[:, 0])
        windows = Window(
            context=context,
            context_mask=real,
            actions=jnp.hstack([actions, steps.action]) if coordinates.schema.actions else None,
            targets=steps.next_observation,
            rewards=steps.reward if coordinates.rewards else None,
            mask=mask & ~steps.terminated,
        )
        return self.shortened(windows, *jax.random.uniform(cut_key, (2, self.batch_size)))
