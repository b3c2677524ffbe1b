"""``fmrl robustness``."""

import hashlib
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.signal import lfilter

from fmrl_jax.agents import QPolicy
from fmrl_jax.commands.common.goals import Goal
from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.playing import policy_for
from fmrl_jax.commands.common.results import write_result
from fmrl_jax.commands.robustness.config import RobustnessConfig
from fmrl_jax.commands.robustness.report import robustness_figures, robustness_verdict
from fmrl_jax.commands.train.results import episode_returns
from fmrl_jax.data.files.frames import images_at, picture
from fmrl_jax.envs import EnvSpec, collect_episodes, make_env
from fmrl_jax.envs.collection import measure_range
from fmrl_jax.envs.own_goal import StepFunction
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.errors import InputError
from fmrl_jax.extras import located
from fmrl_jax.imitation import IqPolicy, impact
from fmrl_jax.imitation.changes import IMAGE_CHANGES, Change, Disturbed
from fmrl_jax.interfaces import Env, Policy
from fmrl_jax.pretrained.vision import FeatureDistance, load_resnet
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import locate, open_folder, read_result
from fmrl_jax.runs.ledger import Ledger
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import check_settings, refuse_idle
from fmrl_jax.transforms.frequencies import highest_frequency

STRENGTHS = {
    "brightness": (0.02, 0.05, 0.1, 0.25),
    "contrast": (0.1, 0.25, 0.5, 0.75),
    "blur": (0.35, 0.5, 1.0, 2.0),
    "shift": (0.25, 0.5, 1.0, 2.0),
    "rotation": (1.0, 2.5, 5.0, 10.0),
    "compression": (1.0, 3.0, 10.0, 30.0),
    "noise": (0.01, 0.02, 0.05, 0.1, 0.2),
}
PICTURES, VALUED_STEPS = 16, 4096
_OF_THE_TASK = {"task", "noise", "physics", "action_bounds"}
_NOT_CONFIGURATION = ("folder", "task", "out", "checkpoint_every", "reward_fn", "done_fn")
Played = dict[str, np.ndarray]


@dataclass(frozen=True)
class _Trial:
    name: str
    strength: float
    change: Change


@command
def robustness(
    config: RobustnessConfig,
    *,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
) -> dict[str, Any]:
    """Play a folder's policies on changed observations, and write a run folder of the losses."""
    check_settings(config)
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    out, source = None if config.out is None else Path(config.out), Path(config.folder)
    with Stopwatch() as stopwatch, open_folder(out, "robustness", settings) as folder:
        trained, goal = (
            read_result(source, ["train", "imitate"]),
            Goal.of(config, reward_fn, done_fn),
        )
        if config.run is None and (apart := _OF_THE_TASK.intersection(trained.get("swept", ()))):
            raise InputError(f"The runs of {source} differ in {min(apart)}. Choose one with --run.")
        own_config = read_result(locate(source, config.run or 0)[0], [trained["command"]])["config"]
        config = replace(config, task=os.fspath(config.task or own_config["task"]))
        spec = spec_of(env := _task(config, own_config, goal))
        finished = [i for i, run in enumerate(trained["runs"]) if run["status"] == "finished"]
        places = finished or [0] if config.run is None else [config.run]
        policies = {i: policy_for(source, i, env, str(config.task), goal) for i in places}
        trials = _trials(config, env)
        weights = b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(policies))
        folder.begin(goal.digest(str(config.task), spec, hashlib.sha256(weights).hexdigest()))
        announce(config, [], [], folder.path)

        def play(policy: Policy | None) -> Played:
            key = jax.random.key(config.seed)
            return collect_episodes(env, key, episodes=config.episodes, policy=policy)

        ledger, random = Ledger(folder.path, config.checkpoint_every), episode_returns(play(None))
        entries, frames = [], None
        for place, policy in policies.items():
            run, clean = trained["runs"][place], play(policy)
            changed = ledger.run(
                *(f"run-{place}", f"Disturbing run {place}", len(trials)),
                lambda at, policy=policy: {  # type: ignore[misc]
                    "returns": episode_returns(play(Disturbed(policy, trials[at].change)))
                },
            )["returns"]
            if frames is None and spec.image_shape:
                frames = _pictures(clean, trials, spec)
                distances = _distances(config, frames)
            entry = _entry(trials, episode_returns(clean), changed, random.mean())
            entry["metrics"] |= _values(policy, clean, run["hparams"].get("discount"))
            for row, distance in zip(entry["changes"], distances if frames else (), strict=False):
                row["feature_distance"] = distance
            entries.append({k: run[k] for k in ("name", "seed", "hparams", "status")} | entry)
            entries[-1]["run"] = place
        result = {
            "command": "robustness",
            "config": asdict(config),
            "data": {"source": f"{source.resolve().name} on {Path(str(config.task)).name}"},
            "runs": entries,
            "baselines": {"random": {"return": random.mean(), "return_std": random.std()}},
            "notes": [],
            "warnings": [
                f"Run {one['run']} does no better than random actions, so it has no impacts."
                for one in entries
                if one["metrics"]["return"] <= random.mean()
            ],
            "out": folder.path,
        }
        result = plain(result)
        result["verdict"] = robustness_verdict(result)
        shown = frames and [pictures[PICTURES // 2] for pictures in frames]
        figures = robustness_figures(result, shown)
        return write_result(result, figures, stopwatch, 0, resumed_items=ledger.resumed_items)


def _task(config: RobustnessConfig, trained: dict[str, Any], goal: Goal) -> Env:
    if not config.task:
        raise InputError(f"{config.folder} was trained without a task. Name one with --task.")
    for name in ("reward_fn", "done_fn"):
        if trained[name] and getattr(goal, name) is None:
            raise InputError(
                f"{config.folder} was trained with `{name}` {trained[name]}, which a folder "
                "does not import. Pass it again."
            )
    goal = replace(goal, action_bounds=goal.action_bounds or trained["action_bounds"] or None)
    env = make_env(config.task, noise=trained["noise"], physics=trained["physics"], **vars(goal))
    if not spec_of(env).has_reward:
        raise InputError(f"{config.task} has no reward to lose. Give yours with --reward-fn.")
    return env


def _trials(config: RobustnessConfig, env: Env) -> list[_Trial]:
    spec = spec_of(env)
    known = IMAGE_CHANGES if spec.image_shape else ("noise",)
    names = {name.strip().lower() for name in config.changes} or set(known)
    if unknown := names - set(known):
        raise InputError(
            f"{config.task} has no change {min(unknown)!r}. Choose from {', '.join(known)}."
        )
    if config.frequencies and "frequency" not in names:
        raise InputError("--frequencies applies to the change 'frequency' of images. Leave it out.")
    refuse_idle(config, RobustnessConfig, {"vectors": ("mask",) * (not spec.image_shape)})
    if not spec.image_shape:
        extent = np.array(spec.observation_range or measure_range(env), np.float32)
        return [_Trial("noise", x, Change(0, x * extent)) for x in STRENGTHS["noise"]]
    highest = highest_frequency(spec.image_shape, config.mask)
    if not all(1 <= frequency <= highest for frequency in config.frequencies):
        raise InputError(f"--frequencies is out of range. These images have 1 to {highest}.")
    if config.vision_model.lower() != "none":
        load_resnet(located(config.vision_model))
    strengths: Any = STRENGTHS | {
        "frequency": sorted({*config.frequencies}) or range(1, highest + 1)
    }
    return [
        _Trial(name, strength, Change(np.int32(kind), np.float32(strength), config.mask))
        for kind, name in enumerate(known)
        for strength in strengths[name]
        if name in names
    ]


def _entry(trials: list[_Trial], clean: Any, changed: Any, random: float) -> dict[str, Any]:
    """The episodes are paired, so an impact's error is that of their differences."""
    impacts = impact(clean.mean(), changed - clean + clean.mean(), random)
    errors = impacts.std(axis=1) / np.sqrt(len(clean) - 1 or np.nan)
    rows = [
        {"change": trial.name, "strength": trial.strength, "return": returns.mean()}
        | {"impact": found.mean(), "impact_error": error}
        | {"paper_impact": 1 - returns.mean() / clean.mean() if clean.mean() > 0 else None}
        for trial, returns, found, error in zip(trials, changed, impacts, errors, strict=True)
    ]
    means = {
        f"impact_{name}": np.mean([row["impact"] for row in rows if row["change"] == name])
        for name in dict.fromkeys(trial.name for trial in trials)
    }
    metrics = {"return": clean.mean(), "return_std": clean.std(), "impact": impacts.mean()}
    return {"metrics": metrics | means, "changes": rows}


def _observations(played: Played, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Some rows, evenly spread, and their observations."""
    rows = np.linspace(0, len(played["rewards"]) - 1, count).astype(int)
    seen = played["observations"][rows]
    return rows, images_at(played["frames"], seen) if "frames" in played else seen


def _values(policy: Any, played: Played, discount: float | None) -> dict[str, Any]:
    """The mean greatest Q-value, and what those steps went on to earn. Cloning has no values."""
    if discount is None or not isinstance(policy, IqPolicy | QPolicy):
        return {}
    rows, seen = _observations(played, min(VALUED_STEPS, len(played["rewards"])))
    ends = np.flatnonzero(played["terminals"] | played["timeouts"])
    episodes = np.split(played["rewards"].astype(float), ends[:-1] + 1)
    earned = np.concatenate([lfilter([1], [1, -discount], x[::-1])[::-1] for x in episodes])
    values = jax.lax.map(policy.greatest_value, seen, batch_size=64)
    return {"greatest_q": np.mean(values), "discounted_return": earned[rows].mean()}


def _pictures(played: Played, trials: list[_Trial], spec: EnvSpec) -> list[np.ndarray]:
    """Some observations as they are, and then under each change."""
    _, seen = _observations(played, PICTURES)
    apply = jax.jit(jax.vmap(lambda change, one: change(jax.random.key(0), one), (None, 0)))
    return [picture(x, spec.stack) for x in (seen, *(apply(one.change, seen) for one in trials))]


def _distances(config: RobustnessConfig, frames: list[np.ndarray]) -> list[float]:
    if config.vision_model.lower() == "none":
        return []
    measure = jax.jit(jax.vmap(FeatureDistance(config.vision_model)))
    return [float(measure(frames[0], changed).mean()) for changed in frames[1:]]
