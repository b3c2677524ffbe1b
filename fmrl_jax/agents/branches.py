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

    A branch that terminates starts over, so no transition lies past a termination. Measured
    inputs take the course that was recorded, and follow the observation in what the actor sees.
    """
    each = _for_each_member(branches, simulation.members)

    def member(inputs: tuple[Array, PRNGKeyArray]) -> Transition:
        particle, keys = simulation.particle(inputs[0]), jax.random.split(inputs[1], 3)

        def branch(
            keys: PRNGKeyArray, noise: Array, past: Past | None, observation: Array, inputs: Array
        ) -> Transition:
            start = particle.start(keys[0], past, observation, len(actor.low) + simulation.inputs)

            def advance(
                state: SimulationState, step: tuple[PRNGKeyArray, Array, Array, Array]
            ) -> tuple[SimulationState, Transition]:
                key, noise, now, later = step
                seen = jnp.append(state.observation, now)
                action = actor.from_unit(actor.draw(noise, seen)[0])
                state, transition = particle.step(key, state, jnp.append(action, now))
                following = jnp.append(transition.next_observation, later)
                transition = transition.replace(observation=seen, next_observation=following)
                return select(transition.terminated, start, state), transition

            return jax.lax.scan(advance, start, (keys[1:], noise, inputs[:-1], inputs[1:]))[1]

        starts = _starts(keys[0], simulation, real, each, length)
        noise = jax.random.normal(keys[1], (each, length, len(actor.low)))
        return jax.vmap(branch)(jax.random.split(keys[2], (each, length + 1)), noise, *starts)

    members = jnp.arange(simulation.members), jax.random.split(key, simulation.members)
    return jax.tree.map(
        lambda leaf: leaf.reshape(-1, *leaf.shape[3:]), map_members(member, members)
    )


def _starts(
    key: PRNGKeyArray, simulation: Simulation, real: Replay, count: int, length: int
) -> tuple[Past | None, Array, Array]:
    """Real pasts and observations, and the inputs ``[count, length + 1, inputs]`` from there on."""
    if not simulation.inputs:
        return *real.sample_starts(key, count, simulation.history), jnp.zeros(
            (count, length + 1, 0)
        )
    past, rows, recorded = real.sample_windows(key, count, simulation.history, length + 1)
    held = (recorded.cumsum(axis=1) - 1)[..., None]
    inputs = jnp.take_along_axis(rows.action[..., -simulation.inputs :], held, axis=1)
    return past, rows.observation[:, 0], inputs


def imagined_buffer(
    real: Replay, members: int, branches: int, length: int, inputs: int = 0
) -> Replay:
    """An empty buffer for what ``imagine`` makes. It is small, since old rollouts go stale."""
    lanes, rows = count_imagined(members, branches, length), real.transitions
    if inputs:
        seen = jnp.dstack([rows.observation, rows.action[..., -inputs:]])
        rows = rows.replace(observation=seen, action=rows.action[..., :-inputs])
        real = real.replace(transitions=rows.replace(next_observation=seen))
    return real.blank(-(-KEPT_TRANSITIONS // lanes), lanes)


def count_imagined(members: int, branches: int, length: int) -> int:
    """The transitions that one call of ``imagine`` makes."""
    return members * _for_each_member(branches, members) * length


def branch_defaults(spec: EnvSpec, factor: int = 1) -> dict[str, int]:
    """A small system's model is good far ahead, and long rollouts find what short ones miss."""
    return {"branch_length": factor * steps_in(0.5, spec, 10) if is_small(spec) else 5}


def _for_each_member(branches: int, members: int) -> int:
    return -(-branches // members)
