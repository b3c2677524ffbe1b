"""A flax module, of linen or of nnx, as a ``DynamicsNetwork``."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from fmrl_jax.capabilities import follows
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Params, State

NnxFactory = Callable[[int, int, nnx.Rngs], nnx.Module]


class RecurrentModule(Protocol):
    """A module with a state of its own: a ``DynamicsNetwork``'s methods, less the weights."""

    def encode(self, observations: Array, actions: Array, mask: Array) -> State: ...

    def step(self, state: State, action: Array) -> tuple[State, Array]: ...


@dataclass(frozen=True)
class FlaxNetwork:
    """A deterministic flax module whose variables are all parameters, as a ``DynamicsNetwork``.

    The module works on one example in standard units, in one of three forms:

    - ``module(observation, action)`` gives the next observation.
    - With a ``history`` above 1, it gets the last ``[history, obs]`` observations and the
      ``[history, act]`` actions applied at them instead.
    - A recurrent one has ``encode(observations, actions, mask) -> state`` and
      ``step(state, action) -> (state, observation)``.

    Attributes:
        module: A linen module. For nnx, a class or function that makes one from
            ``(obs_size, act_size, rngs)``, or a module whose weights all members start from.
        history: The observations that the module reads.
    """

    module: nn.Module | nnx.Module | NnxFactory
    history: int = 1

    def init(self, key: PRNGKeyArray, obs_size: int, act_size: int) -> Params:
        """Draw the module's weights.

        Args:
            key: For the draw.
            obs_size: The length of an observation.
            act_size: The length of an action.

        Returns:
            Its parameters, as nested dictionaries.
        """
        if not isinstance(self.module, nn.Module):
            split: Any = nnx.split(_built(self.module, obs_size, act_size, key), nnx.Param, ...)
            _, params, others = split
            _refuse_other_variables(jax.tree.leaves(others))
            return nnx.to_pure_dict(params)

        def one_step(module: Any) -> Any:
            rows = jnp.zeros((self.history, obs_size)), jnp.zeros((self.history - 1, act_size))
            state = _encode(module, *rows, jnp.ones(self.history, bool))
            return _step(module, state, jnp.zeros(act_size))

        variables = dict(self.module.init(key, method=one_step))
        _refuse_other_variables(variables.keys() - {"params"})
        return variables.get("params", {})

    def encode(
        self,
        params: Params,
        observations: Float[Array, "history obs"],
        actions: Float[Array, "past act"],
        mask: Bool[Array, " history"],
    ) -> State:
        """Read the latest rows.

        Args:
            params: From ``init``.
            observations: ``[history, obs]``.
            actions: ``[history - 1, act]``.
            mask: ``[history]``, false for the rows that pad a short context.

        Returns:
            The module's state, or else those rows; and the last observation.
        """
        sizes = observations.shape[1], actions.shape[1]
        return self._run(params, sizes, _encode, observations, actions, mask), observations[-1]

    def step(
        self, params: Params, state: State, action: Float[Array, " act"]
    ) -> tuple[State, Float[Array, " obs"]]:
        """Apply one action.

        Args:
            params: From ``init``.
            state: From ``encode`` or from the step before.
            action: ``[act]``.

        Returns:
            The next state, and its observation ``[obs]``.
        """
        inner, observation = self._run(
            params, (len(state[1]), len(action)), _step, state[0], action
        )
        return (inner, observation), observation

    def _run(
        self, params: Params, sizes: tuple[int, int], method: Callable[..., Any], *arguments: Any
    ) -> Any:
        if isinstance(self.module, nn.Module):
            return self.module.apply({"params": params}, *arguments, method=method)
        graph, shapes = _structure(self.module, *sizes)
        state = jax.tree.map(lambda leaf: leaf, shapes)
        nnx.replace_by_pure_dict(state, params)
        return method(nnx.merge(graph, state), *arguments)


def _encode(module: Any, observations: Array, actions: Array, mask: Array) -> State:
    if follows(module, RecurrentModule):
        return module.encode(observations, actions, mask)
    return observations, actions


def _step(module: Any, state: State, action: Array) -> tuple[State, Array]:
    if follows(module, RecurrentModule):
        return module.step(state, action)
    observations, actions = state[0], jnp.vstack([state[1], action])
    alone = len(observations) == 1
    following = module(observations[0], action) if alone else module(observations, actions)
    return (jnp.vstack([observations[1:], following]), actions[1:]), following


def _built(module: Any, obs_size: int, act_size: int, key: PRNGKeyArray) -> nnx.Module:
    if isinstance(module, nnx.Module):
        return nnx.clone(module)
    return module(obs_size, act_size, rngs=nnx.Rngs(key))


@lru_cache(maxsize=16)
def _structure(module: Any, obs_size: int, act_size: int) -> tuple[Any, Any]:
    """The graph of an nnx module, and the shapes of its parameters."""
    abstract = nnx.eval_shape(lambda: _built(module, obs_size, act_size, jax.random.key(0)))
    return nnx.split(abstract)


def _refuse_other_variables(others: Any) -> None:
    if others:
        raise InputError(
            "The flax module has variables that are no parameters, as batch norm and dropout do. "
            "Take those layers out."
        )
