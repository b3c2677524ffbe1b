"""Factors on the physics of a MuJoCo model, inside a compiled program."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def factor_parts(model: Any) -> dict[str, tuple[str, ...]]:
    """For each factor, the bodies, joints or actuators of an ``MjModel`` that it acts on."""

    def names(kind: str, count: int, first: int = 0) -> tuple[str, ...]:
        return tuple(getattr(model, kind)(i).name or str(i) for i in range(first, count))

    joints = names("joint", model.njnt)
    return {
        "mass": names("body", model.nbody, 1),
        **dict.fromkeys(("damping", "friction", "armature"), joints),
        "gear": names("actuator", model.nu),
        "gravity": (),
    }


def scaled_model(model: Any, factors: Mapping[str, Array]) -> Any:
    """An ``mjx.Model`` with the factors applied.

    A body's inertia goes with its mass. ``friction`` is the joints' dry friction and the sliding
    friction of contacts. What belongs to no one joint takes the geometric mean of their factors.
    """
    changed = {}

    def scale(field: str, factor: Any) -> None:
        values = getattr(model, field)
        changed[field] = values * jnp.expand_dims(factor, range(jnp.ndim(factor), values.ndim))

    for name, factor in factors.items():
        overall = jnp.exp(jnp.log(factor).mean()) if factor.size else 1.0
        if name == "mass":
            of_bodies = jnp.append(1.0, jnp.broadcast_to(factor, (model.nbody - 1,)))
            scale("body_mass", of_bodies)
            scale("body_inertia", of_bodies)
            changed["body_subtreemass"] = (_subtrees(model) * changed["body_mass"]).sum(axis=1)
            # The softness of constraints follows the mass. MuJoCo works that out only on the host.
            for field in ("body_invweight0", "dof_invweight0", "tendon_invweight0"):
                scale(field, 1 / overall)
        elif name == "gear":
            scale("actuator_gear", factor)
        elif name == "gravity":
            changed["opt"] = model.opt.replace(gravity=factor * model.opt.gravity)
        else:
            of_joints = jnp.broadcast_to(factor, (model.njnt,))[np.asarray(model.dof_jntid)]
            field = "frictionloss" if name == "friction" else name
            scale(f"dof_{field}", of_joints)
            scale(f"tendon_{field}", overall)
            if name == "friction":
                changed["geom_friction"] = model.geom_friction.at[:, 0].multiply(overall)
                changed["pair_friction"] = model.pair_friction.at[:, :2].multiply(overall)
    return model.replace(**changed)


def _subtrees(model: Any) -> np.ndarray:
    """``[body, body]``: whether the second hangs from the first, or is it."""
    holds = np.eye(model.nbody, dtype=np.float32)
    for body in range(model.nbody - 1, 0, -1):
        holds[model.body_parentid[body]] += holds[body]
    return holds
