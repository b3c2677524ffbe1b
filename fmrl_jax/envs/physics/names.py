"""Column names from a model's joints and actuators."""

import mujoco

_Joint = mujoco.mjtJoint
_QUATERNION = ("_qw", "_qx", "_qy", "_qz")
_SPIN = ("_wx", "_wy", "_wz")
_POSITIONS = {
    int(_Joint.mjJNT_FREE): ("_x", "_y", "_z", *_QUATERNION),
    int(_Joint.mjJNT_BALL): _QUATERNION,
}
_VELOCITIES = {int(_Joint.mjJNT_FREE): ("_vx", "_vy", "_vz", *_SPIN), int(_Joint.mjJNT_BALL): _SPIN}


def position_names(model: mujoco.MjModel) -> tuple[str, ...]:
    return _coordinates(model, _POSITIONS, scalar="_position")


def velocity_names(model: mujoco.MjModel) -> tuple[str, ...]:
    return _coordinates(model, _VELOCITIES, scalar="_velocity")


def action_names(model: mujoco.MjModel) -> tuple[str, ...]:
    # A servo on the joint "knee" is often called "knee_position", as that joint's observation is.
    taken = {name.lower() for name in position_names(model) + velocity_names(model)}
    names = [model.actuator(index).name or f"action_{index}" for index in range(model.nu)]
    return tuple(f"{name}_action" if name.lower() in taken else name for name in names)


def _coordinates(
    model: mujoco.MjModel, suffixes: dict[int, tuple[str, ...]], scalar: str
) -> tuple[str, ...]:
    return tuple(
        (model.joint(index).name or f"joint_{index}") + suffix
        for index, kind in enumerate(model.jnt_type.tolist())
        for suffix in suffixes.get(kind, (scalar,))
    )
