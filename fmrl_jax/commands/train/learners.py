"""The learner and the runs that a config of ``train`` stands for."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from fmrl_jax.agents import (
    DqnLearner,
    InContextBatches,
    ModelBatches,
    MpcLearner,
    OnlineEnsemble,
    PetsLearner,
    SacLearner,
)
from fmrl_jax.agents.online import OnlineLearner
from fmrl_jax.agents.sac import Batches
from fmrl_jax.backend.memory import Demand, check_memory
from fmrl_jax.commands.common.world_models import LANGUAGE, kind_of, planning_model, world_model
from fmrl_jax.commands.fit.plan import LONGEST_GATED, loss_hparams
from fmrl_jax.commands.sweeps.points import plan_grid, read_points
from fmrl_jax.commands.train import config as configs
from fmrl_jax.dynamics import EnsembleLearner
from fmrl_jax.envs import EnvSpec
from fmrl_jax.envs.spec import require_vectors, schema_of, spec_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env, Learner
from fmrl_jax.planning.planners import NamedPlanner
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.settings import refuse_idle
from fmrl_jax.transforms.frequencies import Augmentation

EPISODES = {"sac": 100, "dqn": 100, "dicl-sac": 50, "mbpo": 20, "pets": 10}
"""The default length of training, in whole episodes."""
IMAGE_STEPS = 500_000
MPC_STEPS, MPC_CONTEXT = 600, 1000
FEW_OBSERVATIONS = 8
LONGEST_CONTEXT = 500
_RATES = ("learning_rate", "discount", "target_rate", "temperature", "epsilon", "penalty")
_MODEL_RATES = ("model_learning_rate", "weight_decay")


def algorithm_of(config: configs.TrainConfig) -> str:
    names = {kind: name for name, kind in configs.ALGORITHMS.items()}
    for kind in type(config).__mro__:
        if kind in names:
            return names[kind]
    raise InputError("train takes the config of one algorithm, such as SacConfig.")


def agent_defaults(spec: EnvSpec) -> dict[str, Any]:
    """For vectors, for small images, and for stacks of large frames."""
    names = ("hidden", "batch_size", "learning_rate", "num_envs", "updates")
    values: Any = ((64, 64), 128, 1e-3, 1, 1.0)
    if spec.image_shape:
        values = ((512,), 32, 1e-4, 4, 0.25) if spec.stack > 1 else ((128,), 64, 1e-3, 16, 0.125)
    elif len(spec.observation_names) > FEW_OBSERVATIONS:
        values = ((256, 256), *values[1:])
    return dict(zip(names, values, strict=True))


def replay_defaults(spec: EnvSpec, steps: int, random_steps: int = 1000) -> dict[str, Any]:
    return {
        "random_steps": max(min(random_steps, steps // 4), 1),
        "buffer_size": min(steps, 10**5 if spec.stack > 1 else 10**6),
    }


def with_defaults(config: Any, spec: EnvSpec) -> Any:
    """The config with every unset size chosen for this task."""
    name, small = algorithm_of(config), len(spec.observation_names) <= FEW_OBSERVATIONS
    defaults: dict[str, Any] = agent_defaults(spec) | {
        "model_hidden": (64, 64) if small else (200, 200),
        "target_rate": {"dqn": 0.02, "offline": 0.03}.get(name, 0.01),
        "discount": 0.99,
        "steps": 50_000,
        # A small system's model is good far ahead, and long rollouts find what short ones miss.
        "branch_length": _steps_in(0.5, spec, 10) * (4 if name == "offline" else 1) if small else 5,
    }
    if name == "dqn" and not spec.image_shape:
        # With a shorter sight, CartPole's policies balance the pole and drift off the track.
        defaults |= {"discount": 0.995, "target_rate": 0.05, "learning_rate": 5e-4}
    if name != "offline":
        usual = MPC_STEPS if name == "mpc" else EPISODES[name] * spec.max_steps
        steps = config.steps or (IMAGE_STEPS if spec.image_shape else usual)
        modelled, memory = name in ("pets", "mbpo"), 8 if config.noise else 1
        loss_horizon = len(config.weights) or config.loss_horizon or memory if modelled else 1
        defaults |= replay_defaults(spec, steps, spec.max_steps if modelled else 1000)
        if name == "dicl-sac" and (whole := spec.max_steps * (config.num_envs or 1)) < steps:
            # Updates count from the last random step, and must fall between episodes.
            defaults["random_steps"] = max(defaults["random_steps"] // whole, 1) * whole
        defaults |= {
            "steps": steps,
            "updates": 10.0 if name == "mbpo" else defaults["updates"],
            "update_every": spec.max_steps if name == "dicl-sac" else 1,
            "context": math.ceil(spec.max_steps / math.ceil(spec.max_steps / LONGEST_CONTEXT)),
            "history": memory,
            "loss_horizon": loss_horizon,
            "model_steps": 300,
            "activation": "gated" if small and loss_horizon <= LONGEST_GATED else "silu",
            "model_batch_size": max(256 // loss_horizon, 32),
            "model_learning_rate": 5e-3,
            "refit_every": max(spec.max_steps // 4, 1),
            "horizon": _steps_in(1.0, spec, 20),
        }
        if name == "mpc":
            defaults |= {"random_steps": max(steps // 3, 1), "context": min(steps, MPC_CONTEXT)}
    return replace(
        config, **{k: v for k, v in defaults.items() if getattr(config, k, 0) in (None, (), "auto")}
    )


def traced_names(config: Any) -> list[str]:
    refits = isinstance(config, configs.RefitConfig)
    return [name for name in _RATES + (*_MODEL_RATES, "beta") * refits if hasattr(config, name)]


def plan_runs(config: Any) -> list[Run]:
    """The seeds crossed with the sweep."""
    names = traced_names(config)
    hparams: dict[str, Any] = {x: float(getattr(config, x)) for x in names if x != "beta"}
    if not hparams.get("penalty"):
        hparams.pop("penalty", None)  # Without one, a rollout runs only its own member.
    if "beta" in names:
        hparams |= loss_hparams(config, read_points(config)[0])
    return plan_grid(config, hparams, names)


def check_task(name: str, task: str, spec: EnvSpec) -> None:
    if not spec.action_names:
        raise InputError(f"{task} has no actions, so there is nothing to control.")
    if name != "dqn":
        require_vectors(spec, name)
    if name == "dqn" and spec.num_actions is None:
        raise InputError(
            f"dqn needs discrete actions, and those of {task} are continuous. Use sac."
        )
    if name != "dqn" and spec.num_actions is not None:
        raise InputError(f"{name} needs continuous actions, and {task} has discrete ones. Use dqn.")
    if not spec.has_reward:
        raise InputError(f"{task} has no reward. Give yours with --reward-fn MODULE:NAME.")


def check_steps(config: Any) -> None:
    if config.random_steps + config.num_envs > config.steps:
        raise InputError(
            f"--steps is {config.steps:,}, which leaves no step for learning after "
            f"{config.random_steps:,} random ones in {config.num_envs:,} environments. Raise it."
        )


def transform_of(config: Any, spec: EnvSpec) -> Augmentation | None:
    if config.mask != "corners" and not config.harmonic:
        raise InputError("--mask applies to --harmonic. Give both, or neither.")
    if (config.shift or config.mask != "corners") and not spec.image_shape:
        raise InputError("--shift and --mask apply to images, and this task observes a vector.")
    if not (config.harmonic or config.shift):
        return None
    return Augmentation(config.mask if config.harmonic else None, config.shift)


def online_learner(config: Any, env: Env) -> OnlineLearner:
    """The learner of a config that has its defaults."""
    check_steps(config)
    shared: Any = _taken(config, "num_envs", "buffer_size", "random_steps") | {"env": env}
    if isinstance(config, configs.PlannerConfig):
        planner = NamedPlanner(config.planner, config.candidates, config.rounds, config.elites)
        shared |= {"planner": planner, "horizon": config.horizon}
    if isinstance(config, configs.PetsConfig):
        return PetsLearner(model=_model(config, env), particles=config.particles, **shared)
    if isinstance(config, configs.MpcConfig):
        model = planning_model(config, env)
        return MpcLearner(model=model, **_taken(config, "context", "refit_every"), **shared)
    shared |= agent_sizes(config) | _taken(config, "updates", "update_every")
    if isinstance(config, configs.DqnConfig):
        return DqnLearner(transform=transform_of(config, spec_of(env)), **shared)
    return SacLearner(batches=_batches(config, env), **shared)


def agent_sizes(config: Any) -> dict[str, Any]:
    return {
        "hidden": tuple(config.hidden),
        "layer_norm": config.layer_norm == "on",
        "batch_size": config.batch_size,
    }


def check_fits(config: Any, spec: EnvSpec, learner: Learner, runs: list[Run], data: Any) -> Demand:
    """Refuse sizes whose state and working arrays cannot fit in memory."""

    def size(name: str) -> Any:
        return getattr(config, name, None) or 0

    state = jax.eval_shape(learner.init, jax.random.key(0), dict(runs[0].hparams), data)
    stored = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
    width = math.prod(spec.observation_shape) + len(spec.action_names)
    agent, model = (sum(size(name) or ()) + width for name in ("hidden", "model_hidden"))
    rollouts = max(config.test_episodes, size("num_envs")) * size("candidates")
    working = (
        8 * size("batch_size") * agent
        + 4 * size("members") * size("model_batch_size") * size("loss_horizon") * model
        + rollouts * (size("particles") or size("members")) * (agent + model)
        + rollouts * size("horizon") * max(size("rounds"), 1) * width
        + 4 * rollouts * size("context")
    )
    # A checkpoint copies the state to the host, and again into its file.
    demand = check_memory(
        "fewer runs or --candidates, or a smaller --buffer-size or --hidden",
        runs=len(runs),
        working=2 * stored + 4 * working,
        kept=stored,
    )
    # The replay of vectors is also saved as episodes.
    replay = 4 * min(size("buffer_size"), config.steps) * (2 * width + 2) * (not spec.image_shape)
    return replace(demand, stored=replay)


def check_idle(config: Any) -> None:
    """Of a config that does not have its defaults yet."""
    cases: dict[str, tuple[str, ...]] = {}
    if isinstance(config, configs.PlannerConfig) and config.planner != "cem":
        cases[f"--planner {config.planner}"] = ("elites",)
    if isinstance(config, configs.MpcConfig | configs.DiclSacConfig):
        kind = config.model.partition(":")[0].strip().lower()
        idle = ("components", "transform") * (kind not in ("dicl-s", "dicl-sa"))
        if isinstance(config, configs.MpcConfig) and kind_of(config.model) == "folder":
            idle += ("context", "refit_every")
        cases[f"--model {config.model}"] = idle + ("digits", "rollout") * (kind not in LANGUAGE)
    refuse_idle(config, type(config), cases)


def _steps_in(seconds: float, spec: EnvSpec, fewest: int) -> int:
    return int(np.clip(round(seconds / spec.dt), fewest, 5 * fewest)) if spec.dt else fewest


def _taken(config: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(config, name) for name in names}


def _model(config: Any, env: Env) -> OnlineEnsemble:
    if config.loss_horizon > (most := spec_of(env).max_steps):
        raise InputError(
            f"An episode has at most {most:,} steps. Lower --loss-horizon to fit in one."
        )
    learner = EnsembleLearner(
        hidden=tuple(config.model_hidden),
        activation=config.activation,
        batch_size=config.model_batch_size,
        **_taken(config, "members", "history", "loss_horizon", "loss", "rollout"),
    )
    return OnlineEnsemble(learner=learner, refit_every=config.refit_every, steps=config.model_steps)


def _batches(config: Any, env: Env) -> Batches:
    if isinstance(config, configs.MbpoConfig):
        sizes = _taken(config, "branches", "branch_length", "real_share")
        return ModelBatches(model=_model(config, env), **sizes)
    if not isinstance(config, configs.DiclSacConfig):
        return Batches()
    context, kind = config.context or 0, config.model.partition(":")[0].strip().lower()
    most = min(config.steps or 0, config.buffer_size or 0) // (config.num_envs or 1)
    if not 2 <= context <= most:
        raise InputError(
            f"--context is {context:,}, and each environment keeps {most:,} steps. Give a context "
            "from 2 to that, or raise --steps."
        )
    if kind not in (*LANGUAGE, "real"):
        raise InputError(
            f"--model is {config.model}. Choose vicl:ID, dicl-s:ID, dicl-sa:ID or real."
        )
    model: Any = (
        None if kind == "real" else world_model(config.model, config, schema_of(env), context, 1)
    )
    return InContextBatches(model=model, alpha=config.alpha, context=context)
