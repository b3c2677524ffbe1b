"""Short rollouts of an actor in a model, which branch off from real states."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.agents.policies import Actor
from fmrl_jax.agents.recipe import is_small, steps_in
from fmrl_jax.backend.batching import map_members, select
from fmrl_jax.data.replay import Replay
from fmrl_jax.data.windows import Past
from fmrl_jax.dynamics.simulation import Simulation, SimulationState
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.interfaces import Transition

KEPT_TRANSITIONS = 100_000


def imagine(
    key: PRNGKeyArray,
    simulation: Simulation,
    actor: Actor,
    real: Replay,
    branches: int,
    length: int,
) -> Transition:
    """``length`` transitions of each branch, in one flat batch. Each branch follows one member.

    A branch that terminates starts over, so no transition lies past a termination.
    """
    each = _for_each_member(branches, simulation.members)

    def member(inputs: tuple[Array, PRNGKeyArray]) -> Transition:
        particle, keys = simulation.particle(inputs[0]), jax.random.split(inputs[1], 3)

        def branch(
            keys: PRNGKeyArray, noise: Array, past: Past | None, observation: Array
        ) -> Transition:
            start = particle.start(keys[0], past, observation, len(actor.low))

            def advance(
                state: SimulationState, step: tuple[PRNGKeyArray, Array]
            ) -> tuple[SimulationState, Transition]:
                action = actor.from_unit(actor.draw(step[1], state.observation)[0])
                state, transition = particle.step(step[0], state, action)
                return select(transition.terminated, start, state), transition

            return jax.lax.scan(advance, start, (keys[1:], noise))[1]

        starts = real.sample_starts(keys[0], each, simulation.history)
        noise = jax.random.normal(keys[1], (each, length, len(actor.low)))
        return jax.vmap(branch)(jax.random.split(keys[2], (each, length + 1)), noise, *starts)

    members = jnp.arange(simulation.members), jax.random.split(key, simulation.members)
    return jax.tree.map(
        lambda leaf: leaf.reshape(-1, *leaf.shape[3:]), map_members(member, members)
    )


def imagined_buffer(real: Replay, members: int, branches: int, length: int) -> Replay:
    """An empty buffer for what ``imagine`` makes. It is small, since old rollouts go stale."""
    lanes = count_imagined(members, branches, length)
    return real.blank(-(-KEPT_TRANSITIONS // lanes), lanes)


def count_imagined(members: int, branches: int, length: int) -> int:
    """The transitions that one call of ``imagine`` makes."""
    return members * _for_each_member(branches, members) * length


def branch_defaults(spec: EnvSpec, factor: int = 1) -> dict[str, int]:
    """A small system's model is good far ahead, and long rollouts find what short ones miss."""
    return {"branch_length": factor * steps_in(0.5, spec, 10) if is_small(spec) else 5}


def _for_each_member(branches: int, members: int) -> int:
    return -(-branches // members)
