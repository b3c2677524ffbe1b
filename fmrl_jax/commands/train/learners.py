"""The recipe and the runs that a config of ``train`` or ``imitate`` stands for."""

from dataclasses import fields
from typing import TypeVar

from fmrl_jax.agents.recipe import Recipe
from fmrl_jax.agents.table import AGENTS
from fmrl_jax.commands.sweeps.points import plan_grid
from fmrl_jax.commands.train.config import ALGORITHMS, TrainConfig
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.runs.sweeps import Run

Kind = TypeVar("Kind", bound=Recipe)


def recipe_of(config: TrainConfig) -> Recipe:
    """That of the config's algorithm, without its defaults yet."""
    return as_recipe(AGENTS[ALGORITHMS.name_of(config)], config)


def as_recipe(kind: type[Kind], config: TrainConfig) -> Kind:
    return kind(**{field.name: getattr(config, field.name) for field in fields(kind)})


def plan_runs(config: TrainConfig, recipe: Recipe, spec: EnvSpec) -> list[Run]:
    """The seeds crossed with the sweep."""
    return plan_grid(config, recipe.hparams(spec), recipe.rates_in_use(spec))
