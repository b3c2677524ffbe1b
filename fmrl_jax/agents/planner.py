"""The planner of the agents that search for every action, from their settings."""

from collections.abc import Sequence

from fmrl_jax.agents.recipe import step_size, steps_in
from fmrl_jax.agents.settings import PlannerSettings
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.planning.planners import NamedPlanner


def planner_defaults(spec: EnvSpec) -> dict[str, int]:
    return {"horizon": steps_in(1.0, spec, 20)}


def planner_of(settings: PlannerSettings) -> NamedPlanner:
    return NamedPlanner(settings.planner, settings.candidates, settings.rounds, settings.elites)


def idle_planner_settings(settings: PlannerSettings) -> dict[str, Sequence[str]]:
    return {} if settings.planner == "cem" else {f'`planner="{settings.planner}"`': ("elites",)}


def plan_floats(settings: PlannerSettings, spec: EnvSpec) -> int:
    """The numbers in one candidate's plans and paths, over all rounds."""
    return (settings.horizon or 0) * settings.rounds * step_size(spec)
