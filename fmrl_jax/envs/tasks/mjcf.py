"""The user's own MJCF file as a task: its joints are observed, and there is no reward."""

import copy
import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from fmrl_jax.envs.angles import wrap_angles
from fmrl_jax.envs.collection import measure_range
from fmrl_jax.envs.physics.model import load_model, make_engine
from fmrl_jax.envs.physics.names import action_names, position_names, velocity_names
from fmrl_jax.envs.physics.state import PhysicsState, initial_state
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.envs.tasks.base import MujocoTask
from fmrl_jax.errors import InputError

# Half-widths of the uniform noise at the start.
_HINGE_NOISE = 0.1
_SLIDE_NOISE = 0.01
_VELOCITY_NOISE = 0.1


class MjcfTask(MujocoTask):
    """One step of the task is one time step of the model."""

    def __init__(self, path: Path, physics: str) -> None:
        model = load_model(path)
        self.calls_host = physics == "mujoco"
        _check(model, path)
        _place_mocap_bodies(model)
        self._scene = copy.copy(model)
        try:
            self._engine = make_engine(model, physics)
            # Some features are refused only when a step is traced.
            rest = initial_state(model.qpos0, np.zeros(model.nv), np.zeros(model.na))
            jax.eval_shape(self._engine, rest, np.zeros(model.nu))
        except NotImplementedError as error:
            engine = "Warp" if physics == "warp" else "MJX"
            raise InputError(
                f"{path} uses a feature that {engine} lacks: {str(error).rstrip('.')}. "
                'Step it in C MuJoCo with `physics="mujoco"`, or remove the feature.'
            ) from error

        self._positions = _start_bounds(model)
        self._qvel = model.key_qvel[0].copy() if model.nkey else np.zeros(model.nv)
        self._act = model.key_act[0].copy() if model.nkey else np.zeros(model.na)
        self._is_angle = np.isin(np.arange(model.nq + model.nv), model.jnt_qposadr[_turns(model)])
        names = position_names(model) + velocity_names(model)
        low, high = model.actuator_ctrlrange.T.tolist()
        self.spec = EnvSpec(
            observation_names=names,
            action_names=action_names(model),
            action_low=tuple(low),
            action_high=tuple(high),
            dt=model.opt.timestep,
            angles=tuple(np.array(names)[self._is_angle].tolist()),
            has_reward=False,
        )
        # C MuJoCo measures the range for both engines: it compiles nothing of its own.
        probe = copy.copy(self)
        probe._engine = make_engine(model, "mujoco")
        probe.calls_host = True
        try:
            self.spec = dataclasses.replace(self.spec, observation_range=measure_range(probe))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def start(self, key: PRNGKeyArray) -> PhysicsState:
        position_key, velocity_key = jax.random.split(key)
        low, high = self._positions
        qpos = jax.random.uniform(position_key, low.shape, minval=low, maxval=high)
        push = jax.random.uniform(velocity_key, self._qvel.shape, minval=-1, maxval=1)
        return initial_state(qpos, self._qvel + _VELOCITY_NOISE * push, self._act)

    def advance(self, physics: PhysicsState, control: Array) -> PhysicsState:
        return self._engine(physics, control)

    def observe(self, physics: PhysicsState) -> Array:
        return wrap_angles(jnp.concatenate([physics.qpos, physics.qvel]), self._is_angle)

    def scene(self) -> mujoco.MjModel:
        return self._scene

    def poses(self, observations: np.ndarray) -> np.ndarray:
        return observations[:, : self._scene.nq]


def _check(model: mujoco.MjModel, path: Path) -> None:
    if model.nv == 0:
        raise InputError(f"Nothing moves in {path}. Add a joint.")
    low, high = model.actuator_ctrlrange.T
    if unbounded := np.array(action_names(model))[low >= high].tolist():
        raise InputError(
            f"In {path}, these actuators have no bounds to draw actions from: "
            f'{", ".join(unbounded)}. Give each a ctrlrange, such as ctrlrange="-1 1".'
        )
    state_size = mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_FULLPHYSICS)
    if state_size != 1 + model.nq + model.nv + model.na:
        raise InputError(
            f"{path} has state beyond positions, velocities and activations. "
            "Remove its delays, plasticity and plugins that keep a state."
        )


def _place_mocap_bodies(model: mujoco.MjModel) -> None:
    """Put them where the first keyframe has them. Every engine starts them at the model's pose."""
    if model.nkey:
        bodies = np.flatnonzero(model.body_mocapid >= 0)
        model.body_pos[bodies] = model.key_mpos[0].reshape(-1, 3)[model.body_mocapid[bodies]]
        model.body_quat[bodies] = model.key_mquat[0].reshape(-1, 4)[model.body_mocapid[bodies]]


def _start_bounds(model: mujoco.MjModel) -> np.ndarray:
    """The least and the greatest start of each position, within the joints' limits."""
    bounds = np.tile(model.key_qpos[0] if model.nkey else model.qpos0, (2, 1))
    noise = {
        int(mujoco.mjtJoint.mjJNT_HINGE): _HINGE_NOISE,
        int(mujoco.mjtJoint.mjJNT_SLIDE): _SLIDE_NOISE,
    }
    for joint, kind in enumerate(model.jnt_type.tolist()):
        if kind in noise:
            limits = model.jnt_range[joint] if model.jnt_limited[joint] else (-np.inf, np.inf)
            column = bounds[:, model.jnt_qposadr[joint]]
            column[:] = np.clip(column + noise[kind] * np.array([-1, 1]), *limits)
    return bounds


def _turns(model: mujoco.MjModel) -> Bool[np.ndarray, " joints"]:
    """The hinges for which a whole turn changes nothing.

    A limit, a spring, a servo, a tendon or a coupling tells one turn from the next.
    """
    transmissions = [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)]
    feels_length = (model.actuator_biasprm[:, 1] != 0) | (model.actuator_gainprm[:, 1] != 0)
    servos = np.isin(model.actuator_trntype, transmissions) & feels_length
    couplings = model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)
    held = [
        *model.actuator_trnid[servos, 0],
        *model.wrap_objid[model.wrap_type == int(mujoco.mjtWrap.mjWRAP_JOINT)],
        *model.eq_obj1id[couplings],
        *model.eq_obj2id[couplings],
    ]
    return (
        (model.jnt_type == int(mujoco.mjtJoint.mjJNT_HINGE))
        & ~model.jnt_limited.astype(bool)
        & (model.jnt_stiffness == 0)
        & ~model.jnt_stiffnesspoly.any(axis=1)
        & ~np.isin(np.arange(model.njnt), held)
    )
