"""MJX: MuJoCo inside the compiled program."""

import contextlib
import copy
import io
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Float

from fmrl_jax.backend.precision import full_precision
from fmrl_jax.envs.physics.factors import scaled_model
from fmrl_jax.envs.physics.state import PhysicsState

# MJX prints that its optional Warp backend is missing.
with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx

# For each stage of the classical Runge-Kutta method: its share of the step, and its weight.
_STAGES = np.array([[0, 1 / 6], [1 / 2, 1 / 3], [1 / 2, 1 / 3], [1, 1 / 6]])


def without_readings(model: mujoco.MjModel) -> mujoco.MjModel:
    """A copy that computes neither sensors nor energy, which have no effect on the motion."""
    model = copy.copy(model)
    model.opt.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_ENERGY)  # MJX refuses it.
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
    return model


def with_state(blank: mjx.Data, state: PhysicsState, control: Array) -> mjx.Data:
    return blank.replace(
        qpos=state.qpos,
        qvel=state.qvel,
        act=state.act,
        qacc_warmstart=state.warmstart,
        ctrl=control,
    )


def state_of(data: mjx.Data) -> PhysicsState:
    return PhysicsState(data.qpos, data.qvel, data.act, data.qacc_warmstart)


class MjxEngine:
    """Raises ``NotImplementedError`` for a model that uses a feature which MJX lacks."""

    def __init__(self, model: mujoco.MjModel, frames: int, **options: int) -> None:
        model = without_readings(model)
        for name, value in options.items():
            setattr(model.opt, name, value)
        self._frames = frames
        self._timestep = float(model.opt.timestep)
        # The engine outlives any trace in which it is made.
        with jax.ensure_compile_time_eval():
            self._model = mjx.put_model(model, impl="jax")
            self._blank = mjx.make_data(model, impl="jax")
        is_flat = model.nq == model.nv and model.na == 0
        is_runge_kutta = model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
        self._integrate = self._runge_kutta if is_flat and is_runge_kutta else self._step
        # Under `jit`, all programs that use the engine share one trace of MJX.
        self._advance = jax.jit(self._repeat)

    def __call__(
        self,
        state: PhysicsState,
        control: Float[Array, " controls"],
        factors: Mapping[str, Array] | None = None,
    ) -> PhysicsState:
        return self._advance(state, control, factors)

    @full_precision
    def _repeat(
        self, state: PhysicsState, control: Array, factors: Mapping[str, Array] | None
    ) -> PhysicsState:
        model = scaled_model(self._model, factors) if factors else self._model
        return jax.lax.fori_loop(
            0, self._frames, lambda _, state: self._integrate(model, state, control), state
        )

    def _step(self, model: mjx.Model, state: PhysicsState, control: Array) -> PhysicsState:
        return state_of(mjx.step(model, with_state(self._blank, state, control)))

    def _runge_kutta(self, model: mjx.Model, state: PhysicsState, control: Array) -> PhysicsState:
        """RK4 for hinges and slides. ``mjx.step`` would compile four forward passes, not one."""

        def moved(rates: Array, share: Array | float, warmstart: Array) -> PhysicsState:
            qpos, qvel = jnp.stack([state.qpos, state.qvel]) + share * self._timestep * rates
            return PhysicsState(qpos, qvel, state.act, warmstart)

        def stage(carry: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], None]:
            (rates, mean_rates), (share, weight) = carry, row
            trial = moved(rates, share, warmstart=rates[1])
            acceleration = mjx.forward(model, with_state(self._blank, trial, control)).qacc
            rates = jnp.stack([trial.qvel, acceleration])
            return (rates, mean_rates + weight * rates), None

        rates = jnp.stack([state.qvel, state.warmstart])
        start = rates, jnp.zeros_like(rates)
        (rates, mean_rates), _ = jax.lax.scan(stage, start, jnp.asarray(_STAGES))
        return moved(mean_rates, 1.0, warmstart=rates[1])
