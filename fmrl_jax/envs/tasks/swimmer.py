"""Gymnasium's Swimmer-v5."""

from fmrl_jax.envs.tasks.locomotion import Locomotion


class Swimmer(Locomotion):
    model_file = "swimmer.xml"
    frames = 4
    control_cost = 1e-4
    start_noise = 0.1
    hidden_positions = 2
    observation_range = (4.66, 3.54, 3.54, 4.45, 5.96, 5.86, 11.6, 11.7)
