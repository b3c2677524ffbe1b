"""Training an agent by its name, with the defaults of ``fmrl train``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import PyTree

from fmrl_jax.agents.recipe import OnlineRecipe, Recipe
from fmrl_jax.agents.table import AGENTS
from fmrl_jax.backend.memory import Demand
from fmrl_jax.envs.collection import check_lanes
from fmrl_jax.envs.make import TaskLike, make_env
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.errors import DivergedError, InputError
from fmrl_jax.interfaces import Dynamics, DynamicsNetwork, Env, Hparams, Learner, Policy, WorldModel
from fmrl_jax.runs import Run, Trainer, Training
from fmrl_jax.settings import RANGES, check_range, make_settings, refuse_unknown

Setting: TypeAlias = (
    float
    | str
    | Sequence[float]
    | DynamicsNetwork
    | nn.Module
    | type
    | WorldModel
    | Dynamics
    | None
)


@dataclass(frozen=True, repr=False)
class Setup:
    """A learner with the defaults of its command, ready for ``fmrl_jax.runs.train``.

    Attributes:
        learner: The method, sized for its task.
        hparams: Its rates, to give to each run or to sweep over.
        steps: How many times to call ``learner.step``. Each call steps every environment once.
        data: What the runs share: None, or the demonstrations of an imitator.
    """

    learner: Learner
    hparams: Hparams
    steps: int
    data: PyTree = None

    def __repr__(self) -> str:
        kind = type(self.learner).__name__
        return f"Setup(learner={kind}(...), hparams={self.hparams}, steps={self.steps})"


def train_agent(
    algorithm: str,
    env: TaskLike,
    steps: int | None = None,
    seed: int = 0,
    *,
    trainer: Trainer | None = None,
    **settings: Setting,
) -> Policy:
    """Learn a controller in a task, as ``fmrl train ALGORITHM TASK`` does.

    Args:
        algorithm: ``sac``, ``dqn``, ``pets``, ``mbpo``, ``mpc`` or ``dicl-sac``.
        env: The task, or whatever else ``make_env`` takes, such as its name. For noise or a goal of
            your own, call ``make_env`` first.
        steps: Steps of the task, over all environments. The default depends on the algorithm.
        seed: Of the weights, the episodes and the batches.
        trainer: With a folder, it adds checkpoints and a log.
        **settings: The command's other flags for the agent, such as ``hidden=[64, 64]``.
            ``network`` may be a ``DynamicsNetwork``, and ``model`` a model of your own.

    Returns:
        The policy that the command stores for this seed. It acts without exploration.

    Raises:
        DivergedError: If a loss became infinite or NaN.
    """
    env = make_env(env)
    return train_policy(_recipe(algorithm, env, steps, settings), env, None, seed, trainer)


def prepare_agent(
    algorithm: str, env: TaskLike, steps: int | None = None, **settings: Setting
) -> Setup:
    """Make what ``train_agent`` would train, for many seeds or a sweep of your own.

    Args:
        algorithm: As for ``train_agent``.
        env: The task, or its name.
        steps: Steps of the task, over all environments. Some defaults depend on it.
        **settings: As for ``train_agent``.

    Returns:
        The learner, its hparams and its number of steps.

    Examples:
        >>> setup = prepare_agent("sac", "pendulum", learning_rate=3e-4)
        >>> setup.steps, setup.learner.batch_size, setup.hparams["learning_rate"]
        (20000, 128, 0.0003)
    """
    env = make_env(env)
    return prepare(_recipe(algorithm, env, steps, settings), env)


def prepare(recipe: Recipe, env: Env, data: PyTree = None) -> Setup:
    """The setup of a recipe that has its defaults. A learner's schedules end with its training."""
    assert recipe.steps is not None
    learner, steps = recipe.learner(env), recipe.steps // recipe.steps_each
    schedule = {"decay_steps": float(steps)} if recipe.decays else {}
    return Setup(learner, {**recipe.hparams(spec_of(env)), **schedule}, steps, data)


def check_fits(recipe: Recipe, env: Env, setup: Setup, runs: int = 1, episodes: int = 1) -> Demand:
    """The memory for runs that train and then play ``episodes``. What cannot fit is refused."""
    check_lanes(env, runs * recipe.steps_each)
    state = jax.eval_shape(setup.learner.init, jax.random.key(0), dict(setup.hparams), setup.data)
    stored = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
    return recipe.demand(spec_of(env), runs, episodes, stored)


def train_runs(
    recipe: Recipe,
    setup: Setup,
    runs: Mapping[int, Run],
    trainer: Trainer,
    stage: str | None = None,
    title: str | None = None,
) -> Training:
    """Train runs side by side, each with its own hparams on top of the setup's."""
    stage = stage or recipe.name
    return trainer.train(
        stage,
        title or f"Training {stage}",
        setup.learner,
        setup.data,
        {at: replace(run, hparams={**setup.hparams, **run.hparams}) for at, run in runs.items()},
        steps=setup.steps,
        log_every=int(np.clip(setup.steps // 50, 1, 200)),
        steps_each=recipe.steps_each,
    )


def train_policy(
    recipe: Recipe, env: Env, data: PyTree, seed: int, trainer: Trainer | None
) -> Policy:
    """The policy of one run."""
    check_seed(seed)
    check_fits(recipe, env, setup := prepare(recipe, env, data))
    training = train_runs(recipe, setup, {0: Run(seed)}, trainer or Trainer())
    return require_policy(recipe, policies_of(training)[0])


def policies_of(training: Training) -> list[Policy | None]:
    """Each run's policy, or None if it diverged."""
    pairs = zip(training.models, training.statuses, strict=True)
    return [policy if status == "finished" else None for policy, status in pairs]


def require_policy(recipe: Recipe, policy: Policy | None) -> Policy:
    if policy is None:
        rates = [f"`{name}`" for name in recipe.rate_names if name.endswith("learning_rate")]
        remedy = f"Lower {' or '.join(rates)}, or check" if rates else "Check"
        raise DivergedError(f"The training of {recipe.name} diverged. {remedy} the reward.")
    return jax.device_put(policy)


def check_seed(seed: int) -> None:
    check_range("`seed`", seed, *RANGES["seed"])


def episode_returns(played: Mapping[str, np.ndarray]) -> np.ndarray:
    """The return of each episode in what ``collect_episodes`` gives."""
    ends = np.flatnonzero(played["terminals"] | played["timeouts"])
    return np.add.reduceat(played["rewards"].astype(float), np.append(0, ends[:-1] + 1))


def _recipe(algorithm: str, env: Env, steps: int | None, settings: Mapping[str, Setting]) -> Recipe:
    refuse_unknown("algorithm", [algorithm], AGENTS)
    if not issubclass(AGENTS[algorithm], OnlineRecipe):
        raise InputError(f"{algorithm} learns from recordings. Give them to train_offline.")
    return make_settings(AGENTS[algorithm], {"steps": steps, **settings}).for_task(env)
