"""``fmrl robustness``."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.commands.common.goals import Goal, task_fingerprint
from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.playing import policy_for
from fmrl_jax.commands.common.recorded_tasks import recorded_task, task_as_trained
from fmrl_jax.commands.common.results import write_result
from fmrl_jax.commands.robustness.config import RobustnessConfig
from fmrl_jax.commands.robustness.report import robustness_figures, robustness_verdict
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.envs.traits import StepFunction
from fmrl_jax.errors import InputError
from fmrl_jax.imitation.robustness import PICTURES, Study
from fmrl_jax.interfaces import Policy
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import locate, open_folder, read_result
from fmrl_jax.runs.identity import weights_digest
from fmrl_jax.runs.ledger import Ledger
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import TASK_SETTINGS, check_settings

_OF_THE_TASK = {"task", *TASK_SETTINGS, "action_bounds"}
_NOT_CONFIGURATION = ("folder", "task", "out", "checkpoint_every", "reward_fn", "done_fn")


@command
def robustness(
    config: RobustnessConfig,
    *,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
) -> dict[str, Any]:
    """Play a folder's policies on changed observations, and write a run folder of the losses.

    Args:
        config: The flags of ``fmrl robustness``. Its ``task`` may be an ``Env``, and its
            ``network`` a ``DynamicsNetwork``.
        reward_fn: The reward function that the policy was trained with, if that was your own.
        done_fn: The same for terminations.

    Returns:
        The result object, with each run's impacts.
    """
    check_settings(config)
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    out, source = None if config.out is None else Path(config.out), Path(config.folder)
    with Stopwatch() as stopwatch, open_folder(out, "robustness", settings) as folder:
        trained = read_result(source, ["train", "imitate"])
        goal = Goal.of(config, reward_fn, done_fn)
        if config.run is None and (apart := _OF_THE_TASK.intersection(trained.get("swept", ()))):
            raise InputError(f"The runs of {source} differ in {min(apart)}. Choose one with --run.")
        own_config = read_result(locate(source, config.run or 0)[0], [trained["command"]])["config"]
        task = os.fspath(config.task or recorded_task(source, own_config))
        env = task_as_trained(source, task, own_config, goal)
        study = Study(env, config := replace(config, task=task), config.seed, task)
        finished = [i for i, run in enumerate(trained["runs"]) if run["status"] == "finished"]
        places = finished or [0] if config.run is None else [config.run]
        policies = {i: policy_for(source, i, env, task, goal, config.network) for i in places}
        digest = goal.digest(task, spec_of(env), weights_digest(policies))
        folder.begin(digest, fingerprints={"task": task_fingerprint(task)})
        announce(config, [], [], folder.path)

        ledger, random = Ledger(folder.path, config.checkpoint_every), study.baseline()
        entries = [
            _measure(study, ledger, place, trained["runs"][place], policy)
            for place, policy in policies.items()
        ]
        result = {
            "command": "robustness",
            "config": asdict(config),
            "data": {"source": f"{source.resolve().name} on {Path(task).name}"},
            "runs": entries,
            "baselines": {"random": random},
            "notes": [],
            "warnings": [
                f"Run {one['run']} does no better than random actions, so it has no impacts."
                for one in entries
                if one["metrics"]["return"] <= random["return"]
            ],
            "out": folder.path,
        }
        result = plain(result)
        result["verdict"] = robustness_verdict(result)
        figures = robustness_figures(result, [images[PICTURES // 2] for images in study.pictures])
        return write_result(result, figures, stopwatch, 0, resumed_items=ledger.resumed_items)


def _measure(
    study: Study, ledger: Ledger, place: int, run: dict[str, Any], policy: Policy
) -> dict[str, Any]:
    """A run's entry in the result. Each trial's returns are checkpointed."""

    def trial(index: int) -> dict[str, np.ndarray]:
        return {"returns": study.returns_under(policy, study.trials[index])}

    changed = ledger.run(f"run-{place}", f"Disturbing run {place}", len(study.trials), trial)
    found = study.summarise(policy, changed["returns"], run["hparams"].get("discount"))
    return {k: run[k] for k in ("name", "seed", "hparams", "status")} | found | {"run": place}
