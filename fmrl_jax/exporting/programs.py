"""A model or a policy as functions of a few plain arrays, with its weights and scaling inside."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr
from jax.flatten_util import ravel_pytree
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array

from fmrl_jax.agents.latent_policies import LatentMPC, LatentPrior
from fmrl_jax.agents.policies import Actor, FilteredActor, QPolicy
from fmrl_jax.backend.precision import full_precision
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.flat import count_members, mean_of_members, over_members
from fmrl_jax.errors import InputError
from fmrl_jax.imitation.policy import IqPolicy
from fmrl_jax.interfaces import Policy
from fmrl_jax.planning import MPC, ContextMPC, GuidedMPC, Tracker

Arrays = dict[str, Array]
SEED = "seed"


@dataclass(frozen=True)
class Program:
    """A traced function. It has only the inputs that it uses, and they have example values."""

    traced: ClosedJaxpr
    inputs: dict[str, np.ndarray]
    outputs: dict[str, tuple[int, ...]]

    @classmethod
    def of(cls, function: Callable[..., Arrays], examples: Mapping[str, Any]) -> "Program":
        """Trace a function of keywords. Examples of floats become float32."""
        given = {name: np.asarray(jnp.asarray(x)) for name, x in examples.items()}
        shapes: dict[str, tuple[int, ...]] = {}

        @full_precision
        def in_order(*values: Array) -> list[Array]:
            found = function(**dict(zip(given, values, strict=True)))
            shapes.update({name: value.shape for name, value in found.items()})
            return list(found.values())

        whole = jax.make_jaxpr(in_order)(*given.values())
        kept = [name != SEED and bool(x.size) for name, x in given.items()]
        jaxpr, used = dce_jaxpr(whole.jaxpr, [True] * len(shapes), instantiate=kept)
        inputs = {name: x for (name, x), one in zip(given.items(), used, strict=True) if one}
        return cls(ClosedJaxpr(jaxpr, whole.consts), inputs, shapes)

    def __call__(self, *values: Any) -> list[Array]:
        return jax.core.eval_jaxpr(self.traced.jaxpr, self.traced.consts, *values)


def model_programs(model: FittedModel, context: int | None) -> dict[str, Program]:
    """``start`` and ``step`` of the members' mean path."""
    coordinates, count = model.coordinates, len(model.schema.actions)
    rows = context or model.history  # type: ignore[attr-defined]

    def standard(actions: Array | None, *shape: int) -> Array:
        return (
            jnp.zeros((*shape, count)) if actions is None else coordinates.standard_actions(actions)
        )

    def start(observations: Array, actions: Array | None = None) -> Arrays:
        given = coordinates.observations.transform(observations), standard(actions, rows - 1)
        return {"state": over_members(lambda flat: flat.start(*given), model).ravel()}

    def step(state: Array, action: Array | None = None) -> Arrays:
        each = state.reshape(count_members(model), -1)
        states, observations, rewards = over_members(
            lambda flat, state: flat.step(state, standard(action)), model, each
        )
        observation = coordinates.restore(mean_of_members(coordinates, observations))
        found = {"next_state": states.ravel(), "observation": observation}
        if rewards is not None and coordinates.rewards is not None:
            found["reward"] = coordinates.rewards.inverse(rewards.mean())
        return found

    observation, action = _usual(model)
    first = {"observations": np.tile(observation, (rows, 1))}
    first |= {"actions": np.tile(action, (rows - 1, 1))} if count and rows > 1 else {}
    starting = Program.of(start, first)
    (state,) = jax.jit(starting.__call__)(*starting.inputs.values())
    second = {"state": state} | ({"action": action} if count else {})
    return {"start": starting, "step": Program.of(step, second)}


def policy_program(policy: Policy, observation: Any, paths: bool) -> Program:
    """``act``. Its memory is one vector, and a vector of zeros stands for a fresh one."""
    blank = policy.reset(jax.random.key(0))
    if any(
        jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
        for x in jax.tree.leaves(blank)
        if isinstance(x, jax.Array)
    ):
        raise InputError("The policy keeps a random key in its memory, which no file can take.")
    fresh, unravel = ravel_pytree(blank)
    examples = {"observation": observation} | _keywords(policy, paths)
    examples |= {"memory": np.zeros(fresh.size + 1)} if fresh.size else {}

    def act(observation: Array, seed: Array, memory: Array | None = None, **told: Array) -> Arrays:
        if isinstance(policy, QPolicy) and policy.temperature is None and not policy.epsilon:
            return {"action": policy.network(observation).argmax()[None]}
        kept = (
            blank
            if memory is None
            else unravel(jnp.where(memory[0] > 0, memory[1:], fresh).astype(fresh.dtype))
        )
        kept, action = policy.act(jax.random.key(seed), kept, observation, **told)
        found = {"action": action}
        if memory is not None:
            found["next_memory"] = jnp.append(1.0, ravel_pytree(kept)[0])
        if isinstance(policy, Tracker):
            found |= {x: getattr(kept, x) for x in ("unexpected", "out_of_range", "missing")}
        return found

    program = Program.of(act, examples | {SEED: np.uint32(0)})
    if fresh.size:  # The example that checks a file should meet a memory in use.
        outputs = jax.jit(program.__call__)(*program.inputs.values())
        program.inputs["memory"] = np.asarray(outputs[1])
    return program


def acting_part(policy: Policy, planner: bool) -> Policy:
    """The policy, or without its ``planner`` the network that proposes its actions."""
    if isinstance(policy, GuidedMPC) and isinstance(policy.policy, Actor) and not planner:
        return FilteredActor(policy.simulation, policy.policy.replace(explore=False))
    if isinstance(policy, LatentMPC) and not planner:
        return policy.prior
    if not planner:
        raise InputError(
            f"A {type(policy).__name__} is no network with a planner around it, so it is exported "
            "whole. Only the policies of offline and tdmpc can do without theirs."
        )
    return policy.policy if isinstance(policy, IqPolicy) else policy


def schema_of(value: Any) -> Schema | None:
    """The columns of a model, or of the model in a policy."""
    model = _model_of(value)
    return None if model is None else model.schema


def usual_observation(policy: Policy) -> np.ndarray | None:
    """An observation that one of the library's policies takes."""
    if (model := _model_of(policy)) is not None:
        return _usual(model)[0]
    if isinstance(policy, ContextMPC):
        return np.asarray(policy.experience.observations[-1])
    if isinstance(policy, LatentMPC | LatentPrior):
        return np.asarray(policy.model.scaling.offset)
    return np.ones(policy.network.encoder.shape) if isinstance(policy, Actor | QPolicy) else None


def _model_of(value: Any) -> FittedModel | None:
    if isinstance(value, MPC | GuidedMPC | FilteredActor):
        value = value.simulation.model
    value = value.model if isinstance(value, Tracker) else value
    return value if isinstance(value, FittedModel) else None


def _usual(model: FittedModel) -> tuple[np.ndarray, np.ndarray]:
    """An observation and an action, a little off the means so that they test the scaling."""
    observed, applied = jax.device_get((model.coordinates.observations, model.coordinates.actions))
    observation = observed.offset + 0.3 * observed.scale
    if applied is None or model.schema.num_actions:
        return observation, np.zeros(len(model.schema.actions))
    return observation, applied.offset + 0.3 * applied.scale


def _keywords(policy: Policy, paths: bool) -> dict[str, np.ndarray]:
    """Examples of what ``act`` is told besides the observation."""
    told = {}
    if (model := _model_of(policy)) is not None:
        (observation, action), count = _usual(model), len(model.schema.controls)
        told = {"inputs": action[count:]} if model.schema.inputs else {}
        if isinstance(policy, Tracker):
            told = {"reference": observation[policy.places]} | told
    if paths and not (told and isinstance(policy, Tracker | MPC | GuidedMPC)):
        raise InputError("This policy plans with no set point and no inputs. Leave out `paths`.")
    if paths:
        told = {name: np.tile(x, (policy.horizon, 1)) for name, x in told.items()}  # type: ignore[attr-defined]
    return told | ({"applied": action[:count]} if isinstance(policy, Tracker) else {})
