"""Gymnasium's Hopper-v5."""

from fmrl_jax.envs.goals import hopper_done
from fmrl_jax.envs.tasks.locomotion import UprightLocomotion


class Hopper(UprightLocomotion):
    model_file = "hopper.xml"
    observation_range = (0.078, 0.253, 0.297, 0.536, 0.696, 2.41, 1.64, 8.89, 12.4, 12.2, 10.5)
    done_fn = staticmethod(hopper_done)
