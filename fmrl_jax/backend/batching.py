"""Control flow that stays cheap under ``vmap``, and batches that fill a CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array

from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.backend.process import suggest_configuring

Value = TypeVar("Value")
MEMBER_AXIS = "members"
"""The runner's name for the devices that share one run."""
MOST_CORES = 8
"""A planner's hundred or so candidates are too few to share among more."""
LARGE_ARRAY = 2**16
"""Floats. A gradient keeps several arrays of this size, which about fill a core's own cache."""


@jax.custom_batching.custom_vmap
def unbatched(value: Array) -> Array:
    """The greatest value over all the ``vmap``s around the call.

    A branch on it stays a real branch, and a write at it stays in place. Use it for what all runs
    have in common, such as the count of steps.
    """
    return value


@unbatched.def_vmap
def _greatest(size: int, mapped: list[bool], value: Array) -> tuple[Array, bool]:
    return unbatched(value.max(axis=0) if mapped[0] else value), False


def select(flag: Array | bool, chosen: Value, otherwise: Value) -> Value:
    """``jnp.where`` for pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), chosen, otherwise)


def when(flag: Array | bool, function: Callable[[Value], Value], value: Value) -> Value:
    """``function(value)`` if the flag is set in any example of the batch, and otherwise ``value``.

    An accelerator waits for the host to read a traced flag. A Python one leaves no branch.

    >>> jax.vmap(lambda x: when(x > 1, lambda x: -x, x))(jax.numpy.arange(3)).tolist()
    [0, -1, -2]
    """
    if isinstance(flag, bool):
        return function(value) if flag else value
    traced = jax.make_jaxpr(function)(value)

    def body(index: Array, value: Value) -> Value:
        # The compiler would move work on what the function closes over out of the loop, and so
        # do it whatever the flag. The barrier makes that work depend on the loop's index.
        _, closure = jax.lax.optimization_barrier((index, traced.consts))
        leaves, structure = jax.tree.flatten(value)
        return jax.tree.unflatten(structure, jax.core.eval_jaxpr(traced.jaxpr, closure, *leaves))

    # A loop updates a large buffer in place, where a conditional would copy it.
    return jax.lax.fori_loop(0, unbatched(flag).astype(int), body, value)


def map_members(function: Callable[[Any], Any], members: Any) -> Any:
    """``vmap`` over networks. On a CPU they take turns, so that a rollout stays in the cache."""
    if on_cpu():
        return jax.lax.map(function, members)
    return jax.vmap(function)(members)


def in_turns(function: Callable[[], Value], floats: int) -> Value:
    """``function()``, whose widest array has so many floats. It cannot be differentiated.

    On a CPU, the examples of a ``vmap`` around the call take turns if the arrays are large, since
    those of several would not stay in the cache. What the function closes over is copied for each.
    """
    if not on_cpu() or floats < LARGE_ARRAY:
        return function()
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    # A rule for vmap sees only arguments, so the closure has to become them.
    run = jax.custom_batching.sequential_vmap(partial(jax.core.eval_jaxpr, traced.jaxpr))
    return jax.tree.unflatten(jax.tree.structure(shapes), run(traced.consts))


def map_twins(function: Callable[[Any], Array], twins: Sequence[Any]) -> Array:
    """The stacked results for pytrees of one shape. An accelerator takes them as one batch."""
    if on_cpu():
        return jnp.stack([function(one) for one in twins])
    return jax.vmap(function)(jax.tree.map(lambda *leaves: jnp.stack(leaves), *twins))


def map_solves(function: Callable[[Any], Any], problems: Any) -> Any:
    """``vmap`` over a function that factorises matrices. On a CPU the problems take turns.

    A CPU shares a batch of large factorisations among the threads that run programs, and waits for
    them. Two devices that do so at once wait for ever.
    """
    return jax.lax.map(function, problems) if on_cpu() else jax.vmap(function)(problems)


def solves_in_turn(function: Callable[..., Value]) -> Callable[..., Value]:
    """The function. On a CPU, a ``vmap`` around it takes turns, for ``map_solves``'s reason."""
    return jax.custom_batching.sequential_vmap(function) if on_cpu() else function


def mean_of_parts(function: Callable[[Any], Value], parts: Any) -> Value:
    """The mean of a function over the first axis. The runner's devices each take their share."""
    count = len(jax.tree.leaves(parts)[0])
    shared = MEMBER_AXIS in jax.sharding.get_abstract_mesh().manual_axes
    each = -(-count // jax.lax.axis_size(MEMBER_AXIS)) if shared else count
    places = jnp.arange(each) + (each * jax.lax.axis_index(MEMBER_AXIS) if shared else 0)
    found = map_members(function, jax.tree.map(lambda x: x[places % count], parts))
    shares = (places < count) / count
    sums = jax.tree.map(lambda x: jnp.tensordot(shares, x, 1, precision="highest"), found)
    return jax.lax.psum(sums, MEMBER_AXIS) if shared else sums


def on_host(*trees: Any) -> bool:
    """Whether nothing in the trees is being traced, so that NumPy and float64 can be used."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def on_cores(function: Callable[..., Value], *arguments: Any) -> Value:
    """``function(cores, *arguments)``, with a copy of the arguments on each CPU device.

    ``cores`` is None under a transformation, on an accelerator, and with one device.
    """
    probe = jax.device_put(0)  # Under jit it is traced, even if no argument is.
    if not on_host(probe, arguments) or not on_cpu():
        return function(None, *arguments)
    if jax.local_device_count() == 1:
        suggest_configuring()
        return function(None, *arguments)
    cores = Mesh(jax.local_devices()[:MOST_CORES], "cores")
    result = function(cores, *jax.device_put(arguments, NamedSharding(cores, jax.P())))
    # By way of the host, so that the result is tied to no device in the caller's next call.
    return jax.device_put(jax.device_get(result))


def share_among(cores: Mesh | None, value: Array) -> Array:
    """The value. The ``vmap`` around the call, and all that follows from it, is divided up."""
    if cores is None:
        return value
    shared = jax.custom_batching.custom_vmap(lambda value: value)
    sharding = NamedSharding(cores, jax.P("cores"))
    shared.def_vmap(lambda size, mapped, x: (jax.lax.with_sharding_constraint(x, sharding), True))
    return shared(value)
