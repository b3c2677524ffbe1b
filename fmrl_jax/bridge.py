"""Host callbacks: the one way out of a compiled program."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from fmrl_jax.errors import InputError

# From this size the CPU backend copies an argument on the threads that also run programs. A
# callback that waits for the copy may hold the last of them, and then waits for ever.
_QUEUED_COPY_BYTES = 100 * 1024
_MOST_PIECES = 256
_ASYNC_OPTION = "jax_cpu_enable_async_dispatch"

HostFunction = Callable[..., PyTree]


def call_host(
    function: HostFunction,
    result: PyTree,
    *arguments: PyTree,
    chunk: int | None = None,
    gradient: HostFunction | None = None,
) -> PyTree:
    """Call a pure NumPy function under ``jit``, ``vmap``, ``scan`` and ``grad``.

    Args:
        function: Takes the arguments and returns the result, every array with one batch axis
            first. All ``vmap``s around the call become that axis. It must not use JAX, which can
            deadlock, and several devices may call it at once. What it raises reaches the caller
            with the same message.
        result: The shapes and dtypes of one example's result, as a pytree.
        *arguments: One example, as pytrees of arrays.
        chunk: The most examples that ``function`` gets at a time, which bounds its memory.
        gradient: ``gradient(cotangent, *arguments)`` returns a tuple with the cotangent of each
            argument, batched alike; None stands for zeros. It gives first derivatives in
            reverse mode only.

    Returns:
        One example's result, as JAX arrays in the structure of ``result``.

    Examples:
        >>> double = lambda row: call_host(lambda batch: 2 * batch, row, row)
        >>> jax.jit(jax.vmap(double))(np.eye(2)).tolist()
        [[2.0, 0.0], [0.0, 2.0]]
    """
    arguments = jax.tree.map(jnp.asarray, arguments)
    if any(jnp.issubdtype(x.dtype, jax.dtypes.prng_key) for x in jax.tree.leaves(arguments)):
        raise InputError("A random key is no NumPy array. Pass jax.random.key_data(key).")

    @jax.custom_vjp
    def call(*arguments: PyTree) -> PyTree:
        return _call_example(function, result, chunk, arguments)

    def backward(arguments: tuple[PyTree, ...], cotangent: PyTree) -> tuple[PyTree, ...]:
        if gradient is None:
            raise InputError(
                "This model runs on the host and has no gradient. Put jax.lax.stop_gradient "
                "around what you pass to it."
            )
        # An integer's cotangent has a dtype without bytes, which no callback can carry.
        cotangent = jax.tree.map(_as_float, cotangent)

        def filled(cotangent: PyTree, *batch: PyTree) -> tuple[PyTree, ...]:
            pairs = zip(gradient(cotangent, *batch), batch, strict=True)
            return tuple(jax.tree.map(np.zeros_like, x) if g is None else g for g, x in pairs)

        return _call_example(filled, arguments, chunk, (cotangent, *arguments))

    call.defvjp(lambda *arguments: (call(*arguments), arguments), backward)
    return call(*arguments)


def _as_float(cotangent: jax.Array) -> jax.Array:
    return jnp.zeros(cotangent.shape) if cotangent.dtype == jax.dtypes.float0 else cotangent


def _call_example(
    function: HostFunction, result: PyTree, chunk: int | None, arguments: PyTree
) -> PyTree:
    return in_one_batch(lambda batch: _call_batch(function, result, chunk, batch), arguments)


def in_one_batch(function: Callable[[PyTree], PyTree], example: PyTree) -> PyTree:
    """Apply a function of a batch to one example. All ``vmap``s around it become that batch."""
    batched = jax.custom_batching.custom_vmap(function)

    @batched.def_vmap
    def merge(size: int, mapped: list[PyTree], batch: PyTree) -> PyTree:
        def flat(leaf: jax.Array, has_axis: bool) -> jax.Array:
            leaf = leaf if has_axis else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return leaf.reshape(size * leaf.shape[1], *leaf.shape[2:])

        found = batched(jax.tree.map(flat, batch, mapped[0]))
        found = jax.tree.map(lambda x: x.reshape(size, len(x) // max(size, 1), *x.shape[1:]), found)
        return found, jax.tree.map(lambda _: True, found)

    return jax.tree.map(lambda x: x[0], batched(jax.tree.map(lambda x: x[None], example)))


def _call_batch(function: HostFunction, result: PyTree, chunk: int | None, batch: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(batch)
    count, shapes = len(leaves[0]), [leaf.shape for leaf in leaves]
    wanted = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((count, *x.shape), jax.dtypes.canonicalize_dtype(x.dtype)),
        result,
    )
    if not count:
        return jax.tree.map(jnp.zeros_like, wanted)

    def on_host(pieces: list[list[np.ndarray]]) -> PyTree:
        whole = [
            np.concatenate(parts).reshape(shape)
            for parts, shape in zip(pieces, shapes, strict=True)
        ]
        size = math.ceil(count / math.ceil(count / (chunk or count)))
        found = [
            function(*jax.tree.unflatten(structure, [leaf[first : first + size] for leaf in whole]))
            for first in range(0, count, size)
        ]
        return jax.tree.map(_join, wanted, *found)

    return jax.pure_callback(on_host, wanted, [_pieces(leaf.ravel()) for leaf in leaves])


def _join(like: jax.ShapeDtypeStruct, *parts: np.ndarray) -> np.ndarray:
    if any(np.ndim(part) != like.ndim for part in parts):
        raise InputError(
            f"The host function returned the shape {np.shape(parts[0])}. Return a batch of "
            f"{like.shape[1:]}, with the batch axis first."
        )
    return np.concatenate(parts, dtype=like.dtype, casting="unsafe")


def _pieces(flat: jax.Array) -> list[jax.Array]:
    """An argument in parts so small that the CPU backend copies them at once."""
    size = (_QUEUED_COPY_BYTES - 1) // flat.dtype.itemsize
    if len(flat) <= size * _MOST_PIECES:
        return jnp.split(flat, list(range(size, len(flat), size)))
    if jax.config.read(_ASYNC_OPTION):
        raise InputError(
            f"Passing {len(flat) * flat.dtype.itemsize:,} bytes to the host can deadlock JAX's CPU "
            f'backend. Call jax.config.update("{_ASYNC_OPTION}", False) before the first JAX '
            "computation, or keep each argument under "
            f"{_MOST_PIECES * _QUEUED_COPY_BYTES // 10**6} MB."
        )
    return [flat]
