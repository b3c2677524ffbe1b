"""SAC on Pendulum-v1, by stable-baselines3 or by sbx, which is the same agent compiled."""

import importlib
from typing import Any

from benchmarks.speed.peers.serving import Advance, serve
from benchmarks.speed.peers.torch_setup import set_up


def build(way: str, seeds: int, random_steps: int, **sizes: Any) -> Advance:
    set_up(sizes["threads"], sizes["device"])
    fused = {} if way == "sbx" else {"optimizer_kwargs": {"fused": True}}
    agents = [
        importlib.import_module(way.replace("-", "_"))
        .SAC(
            "MlpPolicy",
            "Pendulum-v1",
            batch_size=sizes["batch"],
            learning_starts=random_steps,
            train_freq=1,
            gradient_steps=1,
            policy_kwargs={"net_arch": sizes["hidden"], **fused},
            device=sizes["device"],
            seed=sizes["first"] + seed,
        )
        .learn(random_steps + 2, log_interval=None)
        for seed in range(seeds)
    ]

    def advance(steps: int) -> None:
        for agent in agents:
            agent.learn(steps, log_interval=None, reset_num_timesteps=False)

    return advance


if __name__ == "__main__":
    serve(build)
