"""Model-predictive control: plan ahead in a model, take the first action, and plan again."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from fmrl_jax.backend.batching import map_members, on_cores, share_among
from fmrl_jax.dynamics.simulation import Memory, Simulation, goal_fingerprint
from fmrl_jax.interfaces import Policy, State
from fmrl_jax.planning.paths import inputs_path, renewed
from fmrl_jax.planning.planners import Plan, cem, choose_elites, middle_plan, shift_plan
from fmrl_jax.pytrees import Node


class MPC(Node):
    """The ``Policy`` of a planner. A plan's score is its mean return over the particles.

    Attributes:
        simulation: The model and the goal.
        low: The least value of each action, ``[act]``.
        high: The greatest, ``[act]``.
        horizon: The steps in a plan.
        planner: The search, such as ``cem`` or a ``functools.partial`` of it.
        particles: Rollouts of each plan, which the members take in turn. By default one for each.
    """

    simulation: Simulation
    low: Float[ArrayLike, " act"]
    high: Float[ArrayLike, " act"]
    horizon: int = struct.field(pytree_node=False, default=20)
    planner: Callable[..., Plan] = struct.field(pytree_node=False, default=cem)
    particles: int | None = struct.field(pytree_node=False, default=None)

    def reset(self, key: PRNGKeyArray) -> tuple[Memory, Plan]:
        """Start an episode.

        Args:
            key: Not used.

        Returns:
            The memory: an empty past, and a plan ``[horizon, act]`` in the middle of the bounds.
            Any measured inputs follow the actions in it.
        """
        plan = middle_plan(self.low, self.high, self.horizon)
        inputs = self.simulation.usual_inputs(self.horizon)
        return self.simulation.no_past(), jnp.hstack([plan, inputs])

    def act(
        self,
        key: PRNGKeyArray,
        memory: tuple[Memory, Plan],
        observation: Float[ArrayLike, " obs"],
        *,
        inputs: ArrayLike | None = None,
    ) -> tuple[tuple[Memory, Plan], Float[Array, " act"]]:
        """Improve the last plan, and take its first action.

        Args:
            key: For the candidates and the particles.
            memory: From ``reset`` or from the call before.
            observation: ``[obs]``, in the task's units.
            inputs: The model's measured inputs: the present row, or their forecast ``[steps,
                inputs]`` from now on, whose last row is held. Left out, they go on as last given.

        Returns:
            The new memory, and the action ``[act]``.
        """
        given = key, memory, observation, inputs_path(inputs, self.horizon, self.simulation.inputs)
        if self.simulation.members == 1:  # It may be anyone's model, with host callbacks.
            return _plan(None, self, *given)
        return on_cores(_plan, self, *given)


@partial(jax.jit, static_argnums=0)
def _plan(cores: Any, mpc: MPC, key: PRNGKeyArray, memory: Any, observation: Any, path: Any) -> Any:
    (past, steps), (model_key, planner_key) = memory, jax.random.split(key)
    plan, known = jnp.split(steps, [steps.shape[1] - mpc.simulation.inputs], axis=1)
    inputs = renewed(known, path)
    particles = _Particles(mpc.simulation, model_key, past, observation, mpc.particles)

    def score(plan: Plan) -> Array:
        actions = jnp.hstack([share_among(cores, plan), inputs])
        return particles.mean_return(lambda action, _: action, actions, actions.shape[1])

    plan = mpc.planner(planner_key, score, plan, mpc.low, mpc.high)
    steps = jnp.hstack([plan, inputs])
    return (mpc.simulation.remember(past, observation, steps[0]), shift_plan(steps)), plan[0]


class GuidedMPC(Node):
    """MPC whose candidates are a policy's own rollouts, ending in its value (section B.2).

    A candidate makes the same draw at every step, so that its score speaks of its first action and
    not of later luck. The action is the mean of the best candidates' first actions.

    Attributes:
        simulation: The model and the goal.
        policy: A ``Policy`` that draws its actions and needs no memory. It is shown the
            observation, followed by the model's measured inputs if there are any.
        value: A pytree that, called with the same, gives the discounted return from there.
        discount: The factor on a reward that comes one step later.
        horizon: The steps of a rollout, before the value takes over.
        candidates: Rollouts of the policy for each action.
        elites: The share of candidates that count as the best. One always does.
        particles: Rollouts of each candidate. By default one for each member.
    """

    simulation: Simulation
    policy: Policy
    value: Callable[[Array], Array]
    discount: Float[ArrayLike, ""] = 0.99
    horizon: int = struct.field(pytree_node=False, default=20)
    candidates: int = struct.field(pytree_node=False, default=32)
    elites: float = struct.field(pytree_node=False, default=0.25)
    particles: int | None = struct.field(pytree_node=False, default=None)

    def reset(self, key: PRNGKeyArray) -> State:
        """Start an episode.

        Args:
            key: Not used.

        Returns:
            The memory: an empty past, or None for a model without history. With measured inputs,
            it is a pair of that and their path.
        """
        past, inputs = self.simulation.no_past(), self.simulation.usual_inputs(self.horizon)
        return (past, inputs) if self.simulation.inputs else past

    def act(
        self,
        key: PRNGKeyArray,
        memory: State,
        observation: Float[ArrayLike, " obs"],
        *,
        inputs: ArrayLike | None = None,
    ) -> tuple[State, Float[Array, " act"]]:
        """Choose one action.

        Args:
            key: For the candidates and the particles.
            memory: From ``reset`` or from the call before.
            observation: ``[obs]``, in the task's units.
            inputs: The model's measured inputs: the present row, or their forecast ``[steps,
                inputs]`` from now on, whose last row is held. Left out, they go on as last given.

        Returns:
            The new memory, and the action ``[act]``.
        """
        path = inputs_path(inputs, self.horizon, self.simulation.inputs)
        return self._act(key, memory, observation, path)

    def trained_goal(self) -> list[list[float] | None] | None:
        """What the policy and the value were trained for; see ``runs.stored_form.HoldsGoal``."""
        return goal_fingerprint(self.simulation)

    @jax.jit
    def _act(self, key: PRNGKeyArray, memory: State, observation: Any, path: Any) -> Any:
        simulation, (model_key, policy_key) = self.simulation, jax.random.split(key)
        past, known = memory if simulation.inputs else (memory, jnp.zeros((self.horizon, 0)))
        inputs, estimate = renewed(known, path), simulation.estimate(past, observation)
        particles = _Particles(simulation, model_key, past, observation, self.particles)

        def draw(step: tuple[PRNGKeyArray, Array], observation: Array) -> Array:
            key, row = step
            _, action = self.policy.act(key, self.policy.reset(key), jnp.append(observation, row))
            return jnp.append(action, row)

        def value(observation: Array) -> Array:
            return self.value(jnp.append(observation, inputs[-1]))

        def candidate(key: PRNGKeyArray) -> tuple[Array, Array]:
            first = draw((key, inputs[0]), estimate)
            steps = jnp.broadcast_to(key, (self.horizon,)), inputs
            score = particles.mean_return(draw, steps, len(first), self.discount, value, estimate)
            return first[: len(first) - simulation.inputs], score

        firsts, scores = jax.vmap(candidate)(jax.random.split(policy_key, self.candidates))
        best, weights = choose_elites(scores, self.elites)
        action = jnp.where(weights.any(), weights @ firsts[best], firsts.mean(axis=0))
        past = simulation.remember(past, observation, jnp.append(action, inputs[0]))
        return (past, shift_plan(inputs)) if simulation.inputs else past, action


class _Particles:
    """The particles at one moment. All candidates meet the same noise, so they compare fairly."""

    def __init__(
        self,
        simulation: Simulation,
        key: PRNGKeyArray,
        past: Memory,
        observation: Array,
        particles: int | None,
    ) -> None:
        self.simulation, self.past, self.observation = simulation, past, observation
        count = particles or simulation.members
        # With fewer particles than members, each action hears from other members.
        first = (jax.random.key_data(key)[-1] % simulation.members).astype(int)
        self.particles = first + jnp.arange(count), jax.random.split(key, count)

    def mean_return(
        self,
        choose: Callable[[Any, Array], Array],
        steps: Any,
        action_size: int,
        discount: Any = 1.0,
        value: Callable[[Array], Array] | None = None,
        first_seen: Array | None = None,
    ) -> Array:
        """The return of the actions ``choose(steps[t], observation)``, up to a termination."""

        def one(particle: tuple[Array, PRNGKeyArray]) -> Array:
            simulation = self.simulation.particle(particle[0])
            keys = jax.random.split(particle[1], len(jax.tree.leaves(steps)[0]) + 1)

            def advance(carry: Any, step: Any) -> tuple[Any, None]:
                state, weight, total = carry
                action = choose(step[1], state.observation)
                state, transition = simulation.step(step[0], state, action)
                total += jnp.where(weight > 0, weight * transition.reward, 0)
                return (state, discount * weight * ~transition.terminated, total), None

            state = simulation.start(keys[0], self.past, self.observation, action_size)
            if first_seen is not None:
                state = state.replace(observation=first_seen)
            start = state, jnp.ones(()), jnp.zeros(())
            (state, weight, total), _ = jax.lax.scan(advance, start, (keys[1:], steps))
            if value is None:
                return total
            return total + jnp.where(weight > 0, weight * value(state.observation), 0)

        return map_members(one, self.particles).mean()
