"""What a result of ``reward`` comes to, in plain words."""

from statistics import fmean
from typing import Any

from fmrl_jax.reports.numbers import number


def reward_verdict(result: dict[str, Any]) -> str:
    if not (runs := [result["runs"][index] for index in result["best_runs"]]):
        return "Training diverged, so there is no model. Lower --learning-rate."

    def told(rows: list[dict[str, Any]]) -> str:
        def mean(key: str) -> Any:
            values = [row.get(key) for row in rows]
            return None if None in values else fmean(values)  # type: ignore[arg-type]

        if result["data"]["classes"]:
            return f"an accuracy of {number(mean('accuracy'))} and an AUC of {number(mean('auc'))}"
        return f"an MSE of {number(mean('mse'))} and an NLL of {number(mean('nll'))}"

    method, baselines = result["config"]["method"], result["baselines"]
    names = {"nll": "Maximum likelihood", "mse": "The squared error"}
    name = names.get(method, f"Policy gradient on the {method} reward")
    verdict = f"{name} reaches {told([run['metrics'] for run in runs])}"
    verdict += f", over {len(runs)} seeds" * (len(runs) > 1) + ". "
    verdict += f"Maximum likelihood reaches {told([baselines['nll']])}. " * (method != "nll")
    if "commonest" in baselines:
        return (
            verdict + f"The commonest class is right in {baselines['commonest']['accuracy']:.1%}."
        )
    return verdict + f"The mean has an MSE of {number(baselines['mean']['mse'])}."


def reward_warnings(result: dict[str, Any]) -> list[str]:
    config, runs = result["config"], [result["runs"][index] for index in result["best_runs"]]
    warnings = unsolved([run.get("linear_residual", 0) for run in runs])
    if (
        config["method"] == "heuristic"
        and len({x["hparams"]["entropy"] for x in result["runs"]}) > 1
    ):
        warnings.append("The heuristic's reward grows with the entropy, so that changes no policy.")
    if (
        result["data"]["classes"]
        and config["covariance"] != "isotropic"
        and any(run["reward_matrix"] for run in runs)
    ):
        warnings.append(
            "A reward that is not isotropic weighs mistakes unequally, so the predicted class need "
            "not be the likeliest."
        )
    return warnings


def unsolved(residuals: list[float]) -> list[str]:
    """A warning if the linear solves of implicit differentiation gained nothing, or never ran."""
    return [
        "The implicit gradient was not found, so the reward may be far from the best. Give more "
        "--steps, or use the heuristic."
    ] * any(residual >= 1 for residual in residuals)
