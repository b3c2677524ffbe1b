"""C MuJoCo on the host: a batch of environments is one callback."""

import copy
import os
import threading

import jax
import jax.numpy as jnp
import mujoco
import mujoco.rollout
import numpy as np
from jaxtyping import Array, Float

from fmrl_jax.bridge import call_host
from fmrl_jax.envs.physics.state import PhysicsState

# One step of a batch is too little work to share among more.
_MAX_THREADS = 16


class CEngine:
    def __init__(self, model: mujoco.MjModel, frames: int) -> None:
        self._model = copy.copy(model)
        # Otherwise MuJoCo silently puts a diverged simulation back at its start.
        self._model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
        self._frames = frames
        self._size = model.nq + model.nv + model.na
        threads = min(os.cpu_count() or 1, _MAX_THREADS)
        self._pool = mujoco.rollout.Rollout(nthread=threads)
        self._workspaces = [mujoco.MjData(self._model) for _ in range(threads)]
        self._lock = threading.Lock()

    def __call__(self, state: PhysicsState, control: Float[Array, " controls"]) -> PhysicsState:
        # One array each way, because each costs a transfer.
        packed = jnp.concatenate([state.qpos, state.qvel, state.act, control])
        result = call_host(self._step, jax.ShapeDtypeStruct((self._size,), packed.dtype), packed)
        qpos, qvel, act = jnp.split(result, [self._model.nq, self._model.nq + self._model.nv])
        return PhysicsState(qpos, qvel, act, state.warmstart)

    def _step(self, packed: Float[np.ndarray, "batch packed"]) -> Float[np.ndarray, "batch size"]:
        rows = packed.astype(np.float64)
        # MuJoCo's state vector starts with the time.
        start = np.column_stack([np.zeros(len(rows)), rows[:, : self._size]])
        controls = np.repeat(rows[:, None, self._size :], self._frames, axis=1)
        with self._lock:
            path, _ = self._pool.rollout(self._model, self._workspaces, start, controls)
        time, end = path[:, -1, 0], path[:, -1, 1:]
        # After a warning the rollout repeats its last state, which shows in the time.
        stalled = time < (self._frames - 0.5) * self._model.opt.timestep
        end[stalled | ~(np.abs(end) < mujoco.mjMAXVAL).all(axis=1)] = np.nan
        return end
