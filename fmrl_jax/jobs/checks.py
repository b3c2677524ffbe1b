"""The limits on settings. A job checks them before it reads or compiles anything."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal, get_args, get_origin, get_type_hints

from fmrl_jax.errors import InputError

MAX_RUNS = 65_536
_SEED = (0, 2**31 - 1)
RANGES: Mapping[str, tuple[float, float]] = {
    "actor_learning_rate": (1e-12, 1e38),
    "alpha": (1e-6, 100),
    "batch_size": (1, 2**20),
    "batch_sizes": (2, 2**17),
    "beta": (1e-6, 1e6),
    "branch_length": (1, 10_000),
    "branches": (1, 2**20),
    "budget": (0, math.inf),
    "buffer_size": (1, 2**30),
    "candidates": (2, 2**20),
    "checkpoint_every": (0, math.inf),
    "components": (1, 4096),
    "context": (1, 10**8),
    "context_lengths": (1, 16),
    "data_seed": _SEED,
    "digits": (1, 3),
    "discount": (0, 1),
    "dropout": (0, 0.99),
    "elites": (1e-6, 1),
    "episode_index": (0, 10**8),
    "episodes": (1, 10**7),
    "entropy": (1e-6, 1e6),
    "entropy_target": (0, 100),
    "epsilon": (0, 1),
    "folds": (2, 100),
    "format_penalty": (0, 1e38),
    "group_size": (2, 4096),
    "hidden": (1, 2**14),
    "history": (1, 4096),
    "horizon": (1, 100_000),
    "kl_weight": (0, 1e6),
    "learning_rate": (1e-12, 1e38),
    "level": (0.01, 0.99),
    "loss_horizon": (1, 4096),
    "max_tokens": (1, 2**20),
    "members": (1, 1024),
    "model_batch_size": (1, 2**20),
    "model_hidden": (1, 2**14),
    "model_learning_rate": (1e-12, 1e38),
    "model_steps": (1, 10**9),
    "num_envs": (1, 2**17),
    "particles": (1, 4096),
    "penalty": (0, 1e38),
    "process_id": (0, MAX_RUNS),
    "processes": (1, MAX_RUNS),
    "random_steps": (1, 10**9),
    "rank": (1, 1024),
    "real_share": (0, 1),
    "refit_every": (1, 10**9),
    "reward_penalty": (0, 1e38),
    "rounds": (1, 1000),
    "samples": (2, 10_000),
    "sampling_temperature": (1e-12, 1e12),
    "seed": _SEED,
    "seeds": (1, MAX_RUNS),
    "shrinkage": (1e-6, 1),
    "sigma": (1e-6, 1e6),
    "steps": (1, 10**9),
    "target_rate": (1e-9, 1),
    "temperature": (1e-12, 1e12),
    "test_episodes": (1, 100_000),
    "test_examples": (1, 10**7),
    "update_every": (1, 10**6),
    "updates": (1e-4, 1000),
    "warm_start": (0, 10**9),
    "weight_decay": (0, 1e6),
    "weights": (0, 1e38),
    "windows": (1, 100_000),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_settings(config: Any, **own: tuple[float, float]) -> None:
    """Refuse an unknown choice, or a number out of its range: the job's own, or the usual one."""
    hints, ranges = get_type_hints(type(config)), {**RANGES, **own}
    for name, setting in asdict(config).items():
        if get_origin(hints[name]) is Literal and setting not in get_args(hints[name]):
            choices = " or ".join(get_args(hints[name]))
            raise InputError(f"{flag(name)} is {setting!r}. Choose {choices}.")
        if isinstance(getattr(type(config), name, None), tuple) and isinstance(
            setting, int | float
        ):
            raise InputError(f"{name} is {setting}. Give a tuple, such as ({setting},).")
        if name in ranges and setting is not None:
            for value in setting if isinstance(setting, Sequence) else [setting]:
                check_range(flag(name), value, *ranges[name])


def refuse_idle(config: Any, defaults: type, cases: Mapping[str, Sequence[str]]) -> None:
    """Refuse a config that sets one of the settings which have no effect in some case."""
    for case, names in cases.items():
        for name in names:
            if getattr(config, name) != getattr(defaults, name):
                raise InputError(f"{flag(name)} does not apply to {case}. Leave it out.")


def require_same_sizes(
    ours: Mapping[str, Any], task: Mapping[str, Any], what: str, name: str
) -> None:
    """Refuse a policy or recordings whose schema, as a dict, does not fit a task's."""

    def sizes(schema: Mapping[str, Any]) -> str:
        choices, actions = schema["num_actions"], len(schema["actions"])
        kind = f"{choices} discrete" if choices else f"{actions} continuous"
        shape = schema.get("image_shape")
        seen = (
            f"images of {tuple(shape)}" if shape else f"{len(schema['observations'])} observations"
        )
        return f"{seen} and {kind} actions"

    if sizes(ours) != sizes(task):
        raise InputError(f"{what} has {sizes(ours)}, but {name} has {sizes(task)}. Name its task.")


def check_range(label: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{label} is {value:,}. Give a value from {low:,} to {high:,}.")
