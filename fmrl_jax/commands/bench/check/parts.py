"""What the check runs: each kind of job, at a small size.

Each command sets every size whose default depends on the device, so that both sides do the same
work. Its files are those of ``inputs``, one folder up.
"""

from collections.abc import Mapping
from dataclasses import dataclass

EXACT, LEARNED = 0.002, 0.05
"""The relative differences that pass. Physics and solves ask for full precision. An accelerator
may round the factors of a network's products, and training adds that up."""


@dataclass(frozen=True)
class Part:
    about: str
    commands: Mapping[str, str]
    """Command lines in their order, each with the names of the numbers to compare."""
    tolerance: float = LEARNED
    needs: tuple[str, ...] = ()
    """Modules without which it is skipped."""
    on_the_cpu: tuple[str, str] = ("", "")
    """A word of the commands, and what the reference has in its place."""


_HOPPER = "collect hopper --episodes 2 --num-envs 2 --out hops.npz --physics"
_ONLINE = "--steps 120 --random-steps 40 --num-envs 2 --test-episodes 2 --out run"
_AGENT = "--hidden 32 32 --batch-size 32"
_MODEL = "--members 2 --model-hidden 32 --history 1 --loss-horizon 2 --activation silu"
_FITTED = f"{_MODEL} --model-steps 50 --model-batch-size 32"
_PLANS = "--horizon 5 --candidates 32"
_WINDOWS = "--context 32 --horizon 4 --windows 4 --context-lengths 1 --out run"
_FORECAST = "forecast ../table.csv --horizon 4 --context 32 --steps 20 --batch-size 8 --out run"
_TORCH = ("torch", "transformers")

PARTS = {
    "physics": Part(
        "MJX without contacts",
        {
            "collect cartpole-swingup --episodes 2 --num-envs 2 --physics mjx --out swings.npz": (
                "next_observations"
            )
        },
        EXACT,
        ("mujoco.mjx",),
    ),
    "contacts": Part(
        "MJX with contacts", {f"{_HOPPER} mjx": "next_observations"}, 10 * EXACT, ("mujoco.mjx",)
    ),
    "warp": Part(
        "MuJoCo Warp, beside C MuJoCo",
        {f"{_HOPPER} warp": "next_observations"},
        10 * EXACT,
        ("mujoco.mjx", "warp"),
        on_the_cpu=("warp", "mujoco"),
    ),
    "bridge": Part(
        "C MuJoCo behind a host callback",
        {f"{_HOPPER} mujoco": "next_observations"},
        EXACT,
        ("mujoco",),
    ),
    "fit": Part(
        "Two seeds of an ensemble, and a forecast",
        {
            "fit ../swings.npz --horizon 8 --history 4 --loss-horizon 4 --activation silu "
            "--members 2 --steps 100 --batch-size 32 --seeds 2 --out run": "loss r2_mean",
            "predict run ../swings.npz --out forecast.csv": "cells",
        },
    ),
    "state-space": Part(
        "Gauss-Newton",
        {
            "fit ../swings.npz --horizon 8 --network state-space --order 3 --members 2 --steps 4 "
            "--out run": "r2_mean"
        },
    ),
    "control": Part(
        "A tracking controller in closed loop",
        {
            "fit ../swings.npz --horizon 8 --history 1 --loss-horizon 4 --activation silu "
            "--members 2 --steps 100 --batch-size 32 --out run": "r2_mean",
            "control run --track obs_2 --horizon 12 --out loop": "iae",
        },
    ),
    "compare": Part(
        "Linear solves on a context",
        {f"compare ../swings.npz --models linear {_WINDOWS}": "mse crps"},
        10 * EXACT,
    ),
    "evaluate": Part(
        "A return from the start of an episode",
        {"evaluate ../swings.npz --model linear --context 32 --out run": "relative_error"},
        10 * EXACT,
    ),
    "sac": Part(
        "Two seeds of SAC",
        {f"train sac pendulum {_ONLINE} {_AGENT} --seeds 2": "critic_loss return"},
    ),
    "ppo": Part(
        "PPO over many environments",
        {
            "train ppo pendulum --steps 2048 --num-envs 16 --rollout-steps 16 --test-episodes 2 "
            "--out run": "critic_loss return"
        },
    ),
    "dqn": Part(
        "DQN with convolutions",
        {f"train dqn minatar:breakout {_ONLINE} {_AGENT}": "loss"},
        needs=("pgx",),
    ),
    # Rounding can change a planner's elites and so a whole episode. Its first rewards stay close.
    "pets": Part(
        "Planning in an ensemble",
        {f"train pets pendulum {_ONLINE} {_FITTED} {_PLANS} --rounds 2": "model_loss reward"},
    ),
    "tdmpc": Part(
        "Planning in a latent model",
        {f"train tdmpc pendulum {_ONLINE} {_AGENT} --size small": "model_loss reward"},
    ),
    "mbpo": Part(
        "SAC on a model's rollouts",
        {
            f"train mbpo pendulum {_ONLINE} {_AGENT} {_FITTED} --updates 1 --branches 8": (
                "model_loss critic_loss return"
            )
        },
    ),
    "mpc": Part(
        "Planning in a kernel model",
        {f"train mpc pendulum {_ONLINE} {_PLANS} --rounds 1 --context 64": "reward"},
    ),
    "offline": Part(
        "A policy from recordings",
        {
            f"train offline --data ../swings.npz --steps 50 {_AGENT} {_FITTED} --branches 8 "
            "--horizon 2 --candidates 4 --test-episodes 2 --out run": "critic_loss"
        },
    ),
    "imitate": Part(
        "IQ-Learn, and its robustness",
        {
            f"imitate pendulum --demos ../swings.npz {_ONLINE} {_AGENT}": "return",
            "robustness run --episodes 2 --out changed": "return",
        },
    ),
    "forecast": Part(
        "An adapter around a linear model",
        {f"{_FORECAST} --model linear --adapter linear --head frozen": "loss mse"},
    ),
    "reward": Part(
        "The bilevel solver",
        {
            "reward ../table.csv --target c --method implicit --hidden 16 --steps 100 "
            "--batch-size 64 --out run": "mse r2_mean"
        },
        needs=("jaxopt",),
    ),
    "language-model": Part(
        "A language model in torch",
        {f"compare ../swings.npz --models vicl:../tiny-llama --samples 8 {_WINDOWS}": "mse crps"},
        needs=_TORCH,
    ),
    "series-model": Part(
        "Gradients through a model in torch",
        {f"{_FORECAST} --model ../tiny-chronos --adapter linear --head frozen": "loss mse"},
        needs=(*_TORCH, "chronos"),
    ),
    # Each kind of device samples other completions, so only the warm start can be compared.
    "finetune": Part(
        "LoRA and GRPO",
        {
            "finetune ../sums.jsonl --model ../tiny-llama --reward oracle --warm-start 8 --steps 2 "
            "--batch-size 8 --max-tokens 4 --test-examples 4 --precision float32 --out run": "loss"
        },
        needs=(*_TORCH, "trl", "peft"),
    ),
}
