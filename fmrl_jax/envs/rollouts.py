"""Run a policy in one task, inside a compiled program."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.envs.auto_reset import AutoReset, without_auto_reset
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.interfaces import Env, Policy, State, Transition


class RandomPolicy(struct.PyTreeNode):
    """Actions drawn uniformly from those that the task allows."""

    spec: EnvSpec = struct.field(pytree_node=False)

    def reset(self, key: PRNGKeyArray) -> None:
        return None

    def act(self, key: PRNGKeyArray, memory: None, observation: Array) -> tuple[None, Array]:
        if self.spec.num_actions is not None:
            return None, jax.random.randint(key, (1,), 0, self.spec.num_actions)
        low, high = jnp.array(self.spec.action_low, float), jnp.array(self.spec.action_high, float)
        return None, jax.random.uniform(key, low.shape, minval=low, maxval=high)


def rollout(env: Env, key: PRNGKeyArray, steps: int, policy: Policy | None = None) -> Transition:
    """``steps`` transitions from a fresh start, stacked along the first axis.

    When an episode ends, the task and the policy's memory start anew. The default policy is
    uniform random. This is a pure function: ``vmap`` it over keys for a batch.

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
