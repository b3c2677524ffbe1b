"""Run a policy in one task, inside a compiled program."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.data.choices import counts_of
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.envs.time_limit import AutoReset, without_auto_reset
from fmrl_jax.interfaces import Env, Policy, State, Transition
from fmrl_jax.pytrees import Node


class RandomPolicy(Node):
    """Actions drawn uniformly from those that the task allows."""

    spec: EnvSpec = struct.field(pytree_node=False)

    def reset(self, key: PRNGKeyArray) -> None:
        return None

    def act(self, key: PRNGKeyArray, memory: None, observation: Array) -> tuple[None, Array]:
        if self.spec.num_actions is not None:
            counts = np.array(counts_of(self.spec.num_actions))
            return None, jax.random.randint(key, counts.shape, 0, counts)
        low, high = jnp.array(self.spec.action_low, float), jnp.array(self.spec.action_high, float)
        return None, jax.random.uniform(key, low.shape, minval=low, maxval=high)


def rollout(env: Env, key: PRNGKeyArray, steps: int, policy: Policy | None = None) -> Transition:
    """Play a task from a fresh start. This is a pure function: ``vmap`` it over keys for a batch.

    When an episode ends, or reaches ``spec.max_steps``, the task and the policy start anew.

    Args:
        env: The task.
        key: For the starts, the steps and the actions.
        steps: How many steps to take.
        policy: What acts. By default the actions are uniform random, which needs ``env.spec``.

    Returns:
        The transitions, each field with a first axis of ``steps``.

    Examples:
        >>> from fmrl_jax.envs import make_env
        >>> rollout(make_env("pendulum"), jax.random.key(0), 5).next_observation.shape
        (5, 3)
    """
    actor: Policy = RandomPolicy(spec_of(env)) if policy is None else policy
    task = AutoReset(without_auto_reset(env))

    def advance(carry: State, key: PRNGKeyArray) -> tuple[State, Transition]:
        state, memory = carry
        action_key, step_key, memory_key = jax.random.split(key, 3)
        memory, action = actor.act(action_key, memory, state.observation)
        state, transition = task.step(step_key, state, action)
        ended = transition.terminated | transition.truncated
        memory = jax.lax.cond(ended, lambda: actor.reset(memory_key), lambda: memory)
        return (state, memory), transition

    start_key, memory_key, steps_key = jax.random.split(key, 3)
    start = task.reset(start_key)[0], actor.reset(memory_key)
    return jax.lax.scan(advance, start, jax.random.split(steps_key, steps))[1]
