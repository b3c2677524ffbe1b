"""The compiled half of collection: environments side by side, each playing its episodes in turn.

Of L lanes, lane l plays the episodes l, l + L, l + 2L and so on. Every random draw comes from the
episode's number and the step's, so the layout has no effect on the data.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.backend.manual import shard_map
from fmrl_jax.interfaces import Env, Policy, State, Transition

# Short, because a lane that has finished idles until the others have, to the end of a chunk.
CHUNK_STEPS = 25


class Lane(struct.PyTreeNode):
    """One of the environments that run side by side: its episode's number, and the step in it."""

    episode: Array
    step: Array
    play: State
    """The task's state, its observation and the policy's memory. Unused at step 0."""


class Record(struct.PyTreeNode):
    """A transition and its place in the data."""

    episode: Array
    step: Array
    transition: Transition


def step_keys(key: PRNGKeyArray, episode: Array, step: Array | int) -> PRNGKeyArray:
    """Those of the task's start, the policy's start, the action and the step."""
    return jax.random.split(jax.random.fold_in(jax.random.fold_in(key, episode), step), 4)


class _OpaquePolicy(struct.PyTreeNode):
    """Carries a policy that is not a pytree into a compiled program."""

    reset: Callable[..., State] = struct.field(pytree_node=False)
    act: Callable[..., tuple[State, Array]] = struct.field(pytree_node=False)


@dataclasses.dataclass(frozen=True)
class Program:
    """The static part of a collection.

    It holds the task's bound methods, which hash by identity whatever the task's class does.
    """

    reset: Callable[..., tuple[State, Array]]
    step: Callable[..., tuple[State, Transition]]
    max_steps: int
    num_lanes: int
    mesh: Mesh

    def start(self, policy: Policy, key: PRNGKeyArray, memory_key: PRNGKeyArray) -> State:
        return *self.reset(key), policy.reset(memory_key)

    def advance(self, policy: Policy, key: PRNGKeyArray, lanes: Lane) -> tuple[Lane, Record]:
        """One step of one device's lanes."""

        def draw_keys(lane: Lane) -> PRNGKeyArray:
            return step_keys(key, lane.episode, lane.step)

        def restart(lane: Lane, keys: PRNGKeyArray) -> State:
            start = functools.partial(self.start, policy, keys[0], keys[1])
            return jax.lax.cond(lane.step == 0, start, lambda: lane.play)

        def act(lane: Lane, play: State, keys: PRNGKeyArray) -> tuple[Lane, Record]:
            state, observation, memory = play
            memory, action = policy.act(keys[2], memory, observation)
            state, transition = self.step(keys[3], state, action)
            truncated = transition.truncated | (lane.step + 1 >= self.max_steps)
            ended = transition.terminated | truncated
            following = Lane(
                episode=lane.episode + ended * self.num_lanes,
                step=jnp.where(ended, 0, lane.step + 1),
                play=(state, transition.next_observation, memory),
            )
            transition = dataclasses.replace(transition, truncated=truncated)
            return following, Record(lane.episode, lane.step, transition)

        keys = jax.vmap(draw_keys)(lanes)
        # Outside `vmap` this is a real branch, so most steps pay for no reset.
        play = jax.lax.cond(
            jnp.any(lanes.step == 0), lambda: jax.vmap(restart)(lanes, keys), lambda: lanes.play
        )
        return jax.vmap(act)(lanes, play, keys)


def _run_chunk(
    program: Program, policy: Policy, key: PRNGKeyArray, lanes: Lane
) -> tuple[Lane, Record]:
    def on_device(policy: Policy, key: PRNGKeyArray, lanes: Lane) -> tuple[Lane, Record]:
        return jax.lax.scan(
            lambda lanes, _: program.advance(policy, key, lanes), lanes, length=CHUNK_STEPS
        )

    return shard_map(
        on_device,
        mesh=program.mesh,
        in_specs=(PartitionSpec(), PartitionSpec(), PartitionSpec("lanes")),
        out_specs=(PartitionSpec("lanes"), PartitionSpec(None, "lanes")),
    )(policy, key, lanes)


_optimised = jax.jit(_run_chunk, static_argnums=0)
_unoptimised = jax.jit(
    _run_chunk, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)


def play_chunks(
    env: Env,
    policy: Policy,
    key: PRNGKeyArray,
    *,
    num_envs: int,
    max_steps: int,
    optimise: bool,
    spread: bool = True,
) -> Iterator[Record]:
    """Endless ``[CHUNK_STEPS, lanes]`` records on the host. The lanes fill the devices evenly.

    Without ``optimise``, a CPU compiles in half the time and steps about three times as slowly.
    Without ``spread``, all lanes are on the first device.
    """
    if jax.tree_util.all_leaves([policy]):
        # A new `partial` is a new static value, so a policy that has changed is traced again.
        policy = _OpaquePolicy(functools.partial(policy.reset), functools.partial(policy.act))
    run_chunk = _optimised if optimise else _unoptimised
    mesh = Mesh(np.array(jax.local_devices()[: num_envs if spread else 1]), ("lanes",))
    num_lanes = num_envs + -num_envs % mesh.size
    program = Program(env.reset, env.step, max_steps, num_lanes, mesh)

    def blank(leaf: jax.ShapeDtypeStruct) -> Array | np.ndarray:
        # NumPy compiles nothing, but cannot hold a random key.
        library = jnp if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else np
        return library.zeros((num_lanes, *leaf.shape), leaf.dtype)

    # The first step resets every lane, so the start needs no program of its own.
    episodes: Any = np.arange(num_lanes, dtype=np.int32)
    play = jax.tree.map(blank, jax.eval_shape(program.start, policy, key, key))
    lanes = Lane(episodes, 0 * episodes, play)
    policy, key = jax.device_put((policy, key), NamedSharding(mesh, PartitionSpec()))
    while True:
        # Empty arrays come back replicated, and a change of sharding would compile again.
        lanes = jax.device_put(lanes, NamedSharding(mesh, PartitionSpec("lanes")))
        lanes, records = run_chunk(program, policy, key, lanes)
        yield jax.device_get(records)
