"""Gymnasium's Walker2d-v5."""

from fmrl_jax.envs.goals import walker2d_done
from fmrl_jax.envs.tasks.locomotion import UprightLocomotion


class Walker2d(UprightLocomotion):
    model_file = "walker2d_v5.xml"
    observation_range = (
        *(0.453, 1.18, 1.47, 2.04, 1.48, 1.47, 2.0, 1.62),
        *(2.89, 6.62, 19.9, 20.0, 20.0, 20.0, 20.0, 20.0, 20.0),
    )
    done_fn = staticmethod(walker2d_done)
