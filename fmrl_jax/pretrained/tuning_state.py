"""A checkpoint of fine-tuning: the weights, Adam's moments and the log, in one safetensors file."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from fmrl_jax.errors import InputError

LARGEST_WEIGHT = 1e3
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


def all_bounded(weights: dict[str, Any]) -> bool:
    """Far short of infinite weights, the logits overflow and sampling would raise."""
    return all((weight.abs() < LARGEST_WEIGHT).all() for weight in weights.values())


class TuningState:
    """If the file exists, the weights are set to what it holds."""

    def __init__(self, weights: dict[str, Any], path: Path, learning_rate: float) -> None:
        self.weights, self.path = weights, path
        self.optimiser = torch.optim.Adam(weights.values(), learning_rate)
        self.logs: list[dict[str, Any]] = []
        if not path.exists():
            return
        try:
            with safetensors.safe_open(path, "pt") as file, torch.no_grad():
                self.logs, moments = json.loads(file.metadata()["logs"]), {}
                for index, (name, weight) in enumerate(weights.items()):
                    weight.copy_(file.get_tensor(name))
                    moments[index] = {part: file.get_tensor(f"{name}/{part}") for part in _MOMENTS}
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged. Delete it, and run the command again.") from error
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})

    def save(self) -> None:
        tensors = dict(self.weights)
        for name, weight in self.weights.items():
            # An expert that no token reached has no moments yet.
            moments = self.optimiser.state.get(weight) or {"step": torch.zeros(())}
            tensors |= {f"{name}/{k}": moments.get(k, torch.zeros_like(weight)) for k in _MOMENTS}
        self.path.parent.mkdir(exist_ok=True)
        partial = self.path.with_suffix(".partial")
        safetensors.torch.save_file(tensors, partial, {"logs": json.dumps(self.logs)})
        partial.replace(self.path)
