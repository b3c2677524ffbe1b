"""The recipe and the runs that a config of ``train`` or ``imitate`` stands for."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from jaxtyping import PyTree

from fmrl_jax.agents.recipe import OnlineRecipe, Recipe
from fmrl_jax.agents.settings import InitSettings
from fmrl_jax.agents.table import AGENTS
from fmrl_jax.agents.training import Setup, prepare
from fmrl_jax.commands.common.sizes import with_sizes
from fmrl_jax.commands.sweeps.growth import Growth
from fmrl_jax.commands.sweeps.points import plan_grid
from fmrl_jax.commands.train.config import ALGORITHMS, TrainConfig
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env
from fmrl_jax.runs.folder import RunFolder, require_command
from fmrl_jax.runs.models import read_model
from fmrl_jax.runs.stored_form import WEIGHTS_ONLY
from fmrl_jax.runs.sweeps import Run

Kind = TypeVar("Kind", bound=Recipe)
Config = TypeVar("Config", bound=TrainConfig)


def recipe_of(config: TrainConfig) -> Recipe:
    """That of the config's algorithm, without its defaults yet."""
    return as_recipe(AGENTS[ALGORITHMS.name_of(config)], config)


def as_recipe(kind: type[Kind], config: TrainConfig) -> Kind:
    return kind(**{field.name: getattr(config, field.name) for field in fields(kind)})


def sized(recipe: Kind, env: Env, task: str, folder: RunFolder) -> tuple[Kind, list[str]]:
    """The recipe with the sizes that depend on the device, as its folder has them, and notes."""
    recipe.check_task(spec_of(env), task)
    usual = recipe.defaults(env)
    if "critic" in usual:  # A folder from before there was a choice has plain ones.
        recipe = replace(cast(Any, recipe), critic=folder.resolve("critic", usual["critic"]))
    return with_sizes(recipe, folder, recipe.device_sizes(env, usual), usual)


def plan_runs(config: TrainConfig, recipe: Recipe, spec: EnvSpec) -> list[Run]:
    """The seeds crossed with the sweep."""
    return plan_grid(config, recipe.hparams(spec), recipe.rates_in_use(spec))


def first_steps(recipe: Recipe, env: Env, task: str, growth: Growth) -> int:
    """Those of the folder's first command. The recipe has no defaults yet, and no fewer steps."""
    first = replace(recipe, steps=growth.extents[0].steps).for_task(env, task).steps
    assert first is not None
    if recipe.steps is not None and recipe.steps < first:
        raise InputError(
            f"The folder holds a run with another configuration: its steps is {first:,}, not "
            f"{recipe.steps:,}. A folder may only grow. Give `out` a new folder."
        )
    return first


def trained_on(recipe: Kind, env: Env, task: str, first: int) -> Kind:
    """The recipe with the defaults that its ``first`` steps decided, but for the buffer's size."""
    now, then = (x.for_task(env, task) for x in (recipe, replace(recipe, steps=first)))
    growing = ("steps", "buffer_size") if isinstance(now, OnlineRecipe) else ("steps",)
    return replace(then, **now.pick(*growing))


def prepare_on(
    recipe: Recipe, env: Env, first: int, data: PyTree = None
) -> tuple[Setup, list[str]]:
    """Its setup, whose schedules end after the ``first`` steps, and a note if it goes past them."""
    setup = prepare(recipe, env, data)
    if recipe.steps == first:
        return setup, []
    note = f"The folder began with `steps={first}`, and keeps the defaults that those decided."
    if recipe.decays:
        decay = {"decay_steps": float(first // setup.steps_each)}
        setup = replace(setup, hparams={**setup.hparams, **decay})
        note += (
            " So its rates have fallen to their least, where a new folder's would fall for longer."
        )
    return setup, [note]


def with_init(recipe: Kind) -> Kind:
    """A recipe opens no folder, so it gets what that of ``init`` holds."""
    if not isinstance(recipe, InitSettings) or not isinstance(recipe.init, str | os.PathLike):
        return recipe
    require_command(folder := Path(recipe.init), ["fit", "train", "imitate", "save"])
    network = vars(recipe).get("network")
    given = {"network": None if network == "auto" else network, WEIGHTS_ONLY: True}
    return replace(recipe, init=read_model(folder, 0, given)[0])


def with_defaults(config: Config, recipe: Recipe) -> Config:
    """The config with what the recipe has filled in."""
    return replace(config, **{name: x for name, x in vars(recipe).items() if name != "init"})
