"""An update of mbrl-lib's Gaussian ensemble, and an action of its CEM agent."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from mbrl import models, planning
from omegaconf import OmegaConf

from benchmarks.speed.peers.serving import Advance, serve
from benchmarks.speed.peers.torch_setup import compiled, repeating, set_up


def gaussian_ensemble(members: int, hidden: list[int], obs: int, act: int, **sizes: Any) -> Any:
    return models.GaussianMLP(
        obs + act,
        obs,
        sizes["device"],
        num_layers=len(hidden),
        ensemble_size=members,
        hid_size=hidden[0],
        propagation_method="fixed_model",
        activation_fn_cfg={"_target_": "torch.nn.SiLU"},
    )


def update(way: str, rows: int, batch: int, **sizes: Any) -> Callable[[], Any]:
    """As its trainer makes it, but with a fused optimiser and with the data on the device."""
    model, device, obs = gaussian_ensemble(**sizes), sizes["device"], sizes["obs"]
    model.loss = compiled(model.loss, way, device)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3, betas=(0.9, 0.99), fused=True)
    inputs, targets = (torch.randn(rows, x, device=device) for x in (obs + sizes["act"], obs))

    def step() -> None:
        drawn = torch.randint(rows, (sizes["members"], batch), device=device)
        model.update(inputs[drawn], optimiser, target=targets[drawn])

    return step


def plan(way: str, **sizes: Any) -> Callable[[], Any]:
    """As in its PETS."""
    network, device = gaussian_ensemble(**sizes), sizes["device"]
    network.forward = compiled(network.forward, way, device)
    obs, act = sizes["obs"], sizes["act"]
    model = models.OneDTransitionRewardModel(network, normalize=True, learned_rewards=False)
    task = gymnasium.Env()
    task.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (obs,))
    task.action_space = gymnasium.spaces.Box(-1, 1, (act,))
    env = models.ModelEnv(
        task,
        model,
        lambda actions, _: torch.zeros(len(actions), 1, dtype=torch.bool, device=device),
        lambda actions, following: following[:, :1] - 0.1 * actions.square().sum(1, keepdim=True),
    )
    search = {
        "_target_": "mbrl.planning.CEMOptimizer",
        "num_iterations": sizes["rounds"],
        "elite_ratio": 0.1,
        "population_size": sizes["candidates"],
        "alpha": 0.1,
        "device": device,
        "lower_bound": "???",
        "upper_bound": "???",
        "return_mean_elites": True,
    }
    agent = planning.TrajectoryOptimizerAgent(
        OmegaConf.create(search), [-1.0] * act, [1.0] * act, planning_horizon=sizes["horizon"]
    )
    agent.set_trajectory_eval_fn(
        lambda start, plans: env.evaluate_action_sequences(plans, start, sizes["particles"])
    )
    return lambda: agent.act(np.zeros(obs))


def build(way: str, **sizes: Any) -> Advance:
    set_up(sizes["threads"], sizes["device"])
    return repeating(sizes["device"], (plan if "candidates" in sizes else update)(way, **sizes))


if __name__ == "__main__":
    serve(build)
