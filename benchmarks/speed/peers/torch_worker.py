"""The PyTorch peers.

The peers get their batch ready-made, while our time includes sampling it.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from benchmarks.speed.peers.serving import serve

Step = Callable[[], None]


def mbrl_lib(members: int, hidden: list[int], batch: int, obs: int, act: int, **_: Any) -> Step:
    """One update of mbrl-lib's Gaussian ensemble, as its own trainer makes it."""
    from mbrl.models import GaussianMLP

    model = GaussianMLP(
        obs + act,
        obs,
        "cpu",
        num_layers=len(hidden),
        ensemble_size=members,
        hid_size=hidden[0],
        activation_fn_cfg={"_target_": "torch.nn.SiLU"},
    )
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3, weight_decay=1e-5)
    inputs, targets = torch.randn(members, batch, obs + act), torch.randn(members, batch, obs)
    return lambda: model.update(inputs, optimiser, target=targets)


def mbrl_planner(members: int, hidden: list[int], obs: int, act: int, **sizes: Any) -> Step:
    """One action of mbrl-lib's CEM agent in a Gaussian ensemble, as in its PETS."""
    import gymnasium
    import numpy as np
    from mbrl import models, planning
    from omegaconf import OmegaConf

    network = models.GaussianMLP(
        obs + act,
        obs,
        "cpu",
        num_layers=len(hidden),
        ensemble_size=members,
        hid_size=hidden[0],
        propagation_method="fixed_model",
        activation_fn_cfg={"_target_": "torch.nn.SiLU"},
    )
    model = models.OneDTransitionRewardModel(network, normalize=True, learned_rewards=False)
    task = gymnasium.Env()
    task.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (obs,))
    task.action_space = gymnasium.spaces.Box(-1, 1, (act,))
    env = models.ModelEnv(
        task,
        model,
        lambda actions, _: torch.zeros(len(actions), 1, dtype=torch.bool),
        lambda actions, following: following[:, :1] - 0.1 * actions.square().sum(1, keepdim=True),
    )
    search = {
        "_target_": "mbrl.planning.CEMOptimizer",
        "num_iterations": sizes["rounds"],
        "elite_ratio": 0.1,
        "population_size": sizes["candidates"],
        "alpha": 0.1,
        "device": "cpu",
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


def _multistep(
    network: Callable[[Any], Any], parameters: list[Any], shape: tuple[int, ...], **sizes: Any
) -> Step:
    obs, act, horizon = sizes["obs"], sizes["act"], sizes["horizon"]
    optimiser = torch.optim.Adam(parameters, lr=1e-3, fused=True)
    start, actions = torch.randn(*shape, obs), torch.randn(horizon, *shape, act)
    targets = torch.randn(horizon, *shape, obs)
    loss = torch.compile(_loss, fullgraph=True) if sizes.get("compiled") else _loss
    weights = torch.softmax(torch.arange(horizon) * torch.tensor(0.75).log(), 0)

    def step() -> None:
        optimiser.zero_grad()
        loss(network, start, actions, targets, weights).backward()
        optimiser.step()

    return step


def _loss(network: Any, start: Any, actions: Any, targets: Any, weights: Any) -> Any:
    state, states = start, []
    for action in actions:
        state = state + network(torch.cat([state, action], -1))
        states.append(state)
    return weights @ (torch.stack(states) - targets).square().flatten(1).mean(1)


def pytorch(members: int, hidden: list[int], batch: int, **sizes: Any) -> list[Step]:
    """The multi-step loss, with the members trained one by one."""
    widths = [sizes["obs"] + sizes["act"], *hidden, sizes["obs"]]
    steps = []
    for _ in range(members):
        layers = [
            part for a, b in pairwise(widths) for part in (torch.nn.Linear(a, b), torch.nn.SiLU())
        ]
        network = torch.nn.Sequential(*layers[:-1])
        steps.append(_multistep(network, list(network.parameters()), (batch,), **sizes))
    return steps


def pytorch_batched(members: int, hidden: list[int], batch: int, **sizes: Any) -> Step:
    """The multi-step loss, with all members in each matrix product."""
    widths = [sizes["obs"] + sizes["act"], *hidden, sizes["obs"]]
    kernels = [
        (torch.randn(members, a, b) / (3 * a) ** 0.5).requires_grad_() for a, b in pairwise(widths)
    ]
    biases = [torch.zeros(members, 1, b, requires_grad=True) for b in widths[1:]]

    def network(x: Any) -> Any:
        for kernel, bias in zip(kernels[:-1], biases, strict=False):
            x = torch.nn.functional.silu(torch.baddbmm(bias, x, kernel))
        return torch.baddbmm(biases[-1], x, kernels[-1])

    return _multistep(network, kernels + biases, (members, batch), **sizes)


def main() -> None:
    peers: dict[str, Any] = {
        "mbrl-lib": mbrl_lib,
        "pytorch": pytorch,
        "pytorch-batched": pytorch_batched,
        "torch.compile": partial(pytorch, compiled=True),
        "torch.compile-batched": partial(pytorch_batched, compiled=True),
    }
    settings = json.loads(sys.argv[2])
    if "candidates" in settings:
        peers["mbrl-lib"] = mbrl_planner
    torch.set_flush_denormal(True)  # as XLA does; denormals would slow the peer down
    torch.set_num_threads(settings.pop("threads"))
    step = peers[sys.argv[1]](**settings)

    def advance(count: int) -> None:
        # Independent networks take their steps one after another, while each is in the cache.
        for one in step if isinstance(step, list) else [step]:
            for _ in range(count):
                one()

    serve(advance)


if __name__ == "__main__":
    main()
