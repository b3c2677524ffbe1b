"""MuJoCo Warp, through MJX: kernels for an NVIDIA GPU, which also run slowly on a CPU."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import warp
from jaxtyping import Array, Float

from fmrl_jax.bridge import in_one_batch
from fmrl_jax.envs.physics.mjx_engine import mjx, state_of, with_state, without_readings
from fmrl_jax.envs.physics.state import PhysicsState
from fmrl_jax.errors import InputError

_CONTACTS_PER_GEOM = 4
_ROWS_PER_CONTACT = 6


class WarpEngine:
    """Raises ``NotImplementedError`` for a model that uses a feature which Warp lacks.

    Warp has fixed room for contacts and constraints. A step that needs more gives NaN, where Warp
    itself would go on without them. An MJCF file asks for more with ``<size nconmax njmax>``.
    """

    def __init__(self, model: mujoco.MjModel, frames: int) -> None:
        if jax.default_backend() == "tpu":
            raise InputError('MuJoCo Warp does not run on a TPU. Use `physics="mjx"`.')
        # Warp would print its devices and each kernel that it loads, among a command's results.
        warp.config.log_level = max(warp.config.log_level, warp.LOG_WARNING)
        self._host_model, self._frames = without_readings(model), frames
        self._contacts = max(model.nconmax, _CONTACTS_PER_GEOM * model.ngeom, 1)
        others = 3 * (model.nv + model.ntendon) + 6 * model.neq
        self._rows = max(model.njmax, _ROWS_PER_CONTACT * self._contacts + others)
        with jax.ensure_compile_time_eval():
            on_device = mjx.put_model(self._host_model, impl="warp")
        self._model = on_device.tree_replace({"opt._impl.warn_overflow": 0})
        self._advance = jax.jit(functools.partial(in_one_batch, self._advance_batch))

    def __call__(self, state: PhysicsState, control: Float[Array, " controls"]) -> PhysicsState:
        return self._advance((state, control))

    def _advance_batch(self, batch: tuple[PhysicsState, Array]) -> PhysicsState:
        """All worlds share one buffer of contacts, so its size follows from their number."""
        room = {"naconmax": len(batch[1]) * self._contacts, "njmax": self._rows}
        with jax.ensure_compile_time_eval():
            blank = mjx.make_data(self._host_model, impl="warp", **room)
        return jax.vmap(functools.partial(self._repeat, blank))(*batch)

    def _repeat(self, blank: mjx.Data, state: PhysicsState, control: Array) -> PhysicsState:
        from mujoco.mjx.warp import mjwp_types

        flags = mjwp_types.OverflowType
        harmless = int(flags.ITERATIONS | flags.LS_ITERATIONS)

        def step(_: Array, state: PhysicsState) -> PhysicsState:
            data = mjx.step(self._model, with_state(blank, state, control))
            lost = (data._impl.overflow & ~harmless) != 0
            return jax.tree.map(lambda x: jnp.where(lost, jnp.nan, x), state_of(data))

        return jax.lax.fori_loop(0, self._frames, step, state)
