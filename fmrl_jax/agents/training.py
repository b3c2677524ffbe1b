"""Training an agent by its name, with the defaults of ``fmrl train``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import PyTree

from fmrl_jax.agents.online import OnlineLearner
from fmrl_jax.agents.recipe import Recipe
from fmrl_jax.agents.returns import score_policies
from fmrl_jax.agents.table import AGENTS
from fmrl_jax.backend.memory import Demand
from fmrl_jax.envs.collection import NotFiniteError, check_lanes
from fmrl_jax.envs.make import TaskLike, make_env
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.errors import DivergedError, InputError
from fmrl_jax.interfaces import Dynamics, DynamicsNetwork, Env, Hparams, Learner, Policy, WorldModel
from fmrl_jax.runs import Evaluation, Run, Trainer, Training
from fmrl_jax.settings import RANGES, check_range, make_settings, refuse_unknown

EVAL_EPISODES = 5
EVAL_SEED = 2**31 + 2
"""No flag can give it to training, and the final score has another."""

Setting: TypeAlias = (
    float
    | str
    | Sequence[float]
    | DynamicsNetwork
    | nn.Module
    | type
    | WorldModel
    | Dynamics
    | Policy
    | None
)


@dataclass(frozen=True, repr=False)
class Setup:
    """A learner with the defaults of its command, ready for ``fmrl_jax.runs.train``.

    Attributes:
        learner: The method, sized for its task.
        hparams: Its rates, to give to each run or to sweep over.
        steps: How many times to call ``learner.step``. Each steps every environment once or,
            in PPO, for a rollout.
        data: What the runs share: None, or the demonstrations of an imitator.
        steps_each: How many of the command's ``steps`` one such call makes.
        evaluation: With ``eval_every``, what logs ``eval_return``. Give it to ``train`` too.
    """

    learner: Learner
    hparams: Hparams
    steps: int
    data: PyTree = None
    steps_each: int = 1
    evaluation: Evaluation | None = None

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
        algorithm: ``tdmpc``, ``sac``, ``ppo``, ``dqn``, ``pets``, ``mbpo``, ``mpc`` or
            ``dicl-sac``.
        env: The task, or whatever else ``make_env`` takes, such as its name. For noise, an action
            repeat or a goal of your own, call ``make_env`` first.
        steps: Steps of the task, over all environments. The default depends on the algorithm.
        seed: Of the weights, the episodes and the batches.
        trainer: With a folder, it adds checkpoints and a log.
        **settings: The command's other flags for the agent, such as ``hidden=[64, 64]``.
            ``network`` may be a ``DynamicsNetwork``, ``model`` a model of your own, and ``init``
            a model or a policy to start from.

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
    learner, each = recipe.learner(env), recipe.steps_each(env)
    steps = recipe.steps // each
    schedule = {"decay_steps": float(steps)} if recipe.decays else {}
    hparams = {**recipe.hparams(spec_of(env)), **schedule}
    return Setup(learner, hparams, steps, data, each, _evaluation(recipe, env, each))


def check_fits(recipe: Recipe, env: Env, setup: Setup, runs: int = 1, episodes: int = 1) -> Demand:
    """The memory for runs that train and then play ``episodes``. What cannot fit is refused."""
    # A learner in a model holds none of the task's episodes open, and an evaluation adds its own.
    evaluated = (recipe.eval_episodes or EVAL_EPISODES) if recipe.eval_every else 0
    playing = not isinstance(setup.learner, OnlineLearner) or setup.learner.env is env
    check_lanes(env, playing * runs * recipe.lanes + evaluated)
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
        steps_each=setup.steps_each,
        evaluation=setup.evaluation,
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


def _evaluation(recipe: Recipe, env: Env, steps_each: int) -> Evaluation | None:
    if recipe.eval_every is None:
        return None
    episodes = recipe.eval_episodes or EVAL_EPISODES

    def returns_in(place: Env, policies: list[Policy]) -> list[float]:
        """NaN for a policy whose episode is not finite. Its training may yet recover."""
        try:
            return [x.returns.mean() for x in score_policies(place, EVAL_SEED, episodes, policies)]
        except NotFiniteError:
            return [np.nan] if len(policies) == 1 else [returns_in(place, [x])[0] for x in policies]

    def measure(policies: list[Policy]) -> dict[str, np.ndarray]:
        places = [recipe.scored_in(env, policy) for policy in policies]
        if all(place is env for place in places):
            return {"eval_return": np.array(returns_in(env, policies))}
        pairs = zip(places, policies, strict=True)
        return {"eval_return": np.ravel([returns_in(place, [policy]) for place, policy in pairs])}

    return Evaluation(max(round(recipe.eval_every / steps_each), 1), measure, ("eval_return",))


def _recipe(algorithm: str, env: Env, steps: int | None, settings: Mapping[str, Setting]) -> Recipe:
    refuse_unknown("algorithm", [algorithm], AGENTS)
    if not AGENTS[algorithm].plays:
        raise InputError(f"{algorithm} learns from recordings. Give them to train_offline.")
    return make_settings(AGENTS[algorithm], {"steps": steps, **settings}).for_task(env)
