"""SAC on Pendulum-v1, by stable-baselines3 or by sbx."""

import importlib
import json
import sys

import torch

from benchmarks.speed.peers.serving import serve


def main() -> None:
    sizes = json.loads(sys.argv[2])
    torch.set_flush_denormal(True)  # as XLA does; denormals would slow the peer down
    torch.set_num_threads(sizes["threads"])
    package = importlib.import_module(sys.argv[1].replace("-", "_"))
    agents = [
        package.SAC(
            "MlpPolicy",
            "Pendulum-v1",
            batch_size=sizes["batch"],
            learning_starts=sizes["random_steps"],
            train_freq=1,
            gradient_steps=1,
            policy_kwargs={"net_arch": sizes["hidden"]},
            device="cpu",
            seed=seed,
        ).learn(sizes["random_steps"] + 10, log_interval=None)
        for seed in range(sizes.get("seeds", 1))
    ]

    def advance(steps: int) -> None:
        for agent in agents:
            agent.learn(steps, log_interval=None, reset_num_timesteps=False)

    serve(advance)


if __name__ == "__main__":
    main()
