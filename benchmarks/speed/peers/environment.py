"""Peers need other versions than we do, so each lives in its own environment and process."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fmrl_jax.backend.process import available_cores, cache_folder

ROOT = Path(__file__).parents[3]

TORCH = (
    ("torch==2.13.0", "numpy", "hydra-core==1.3.2", "omegaconf==2.3.0", "gymnasium"),
    ("termcolor", "tqdm", "packaging"),
    # Its own pins no longer install, and its models need only the packages above.
    ("--no-deps", "mbrl==0.2.0"),
)
"""The arguments of each ``pip install``."""
BASELINES = (("torch==2.13.0", "stable-baselines3", "sbx-rl"),)
REJAX = (("rejax", "gymnax==0.0.9"),)
GRANITE = (
    ("torch==2.13.0", "transformers==5.27.1", "pandas", "scikit-learn", "deprecated", "einops"),
    ("datasets",),
    # It asks for an older torch, and runs on this one.
    ("--no-deps", "granite-tsfm==0.3.12"),
)
EACH_CORE = ", on each core"


def python_with(installs: Sequence[Sequence[str]]) -> Path:
    """The interpreter of an environment with these packages, set up when first needed."""
    name = hashlib.sha256(repr((installs, sys.version)).encode()).hexdigest()[:12]
    folder = cache_folder() / "peers" / name
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        print(f"Setting up the peers in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        for arguments in installs:
            pip = [python, "-m", "pip", "install", "--quiet", *arguments]
            subprocess.run(pip, check=True, stdout=sys.stderr)  # type: ignore[arg-type]
        ready.touch()
    return python


@contextmanager
def peer(
    name: str, sizes: dict[str, Any], core: int | None = None
) -> Iterator[Callable[[int], float]]:
    """Yields a function that has the peer take some steps, and gives its seconds for each."""
    settings = json.dumps(sizes | {"threads": available_cores() if core is None else 1})
    agent = name in ("stable-baselines3", "sbx")
    installs: Any
    installs, module = (BASELINES, "sac_worker") if agent else (TORCH, "torch_worker")
    if name == "rejax":
        installs, module = REJAX, "rejax_worker"
    if "model" in sizes:
        installs, module = GRANITE, "ttm_worker"
    module = "bilevel_worker" if "inner_steps" in sizes else module
    command = [os.fspath(python_with(installs)), "-m", f"benchmarks.speed.peers.{module}", name, settings]
    pinned = [] if core is None else ["taskset", "--cpu-list", str(core)]
    with subprocess.Popen(
        pinned + command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as worker:

        def time_steps(steps: int) -> float:
            assert worker.stdin is not None
            assert worker.stdout is not None
            print(steps, file=worker.stdin, flush=True)
            answer = worker.stdout.readline()
            if not answer:
                raise RuntimeError(f"The peer {name} stopped; its message is above.")
            return float(answer)

        time_steps(3)  # Its imports and first allocations must not fall into anyone's timing.
        yield time_steps


@contextmanager
def peer_on_each_core(name: str, sizes: dict[str, Any]) -> Iterator[Callable[[int], float]]:
    """The same, with its independent members or seeds dealt out to a process on each core."""
    what = "seeds" if "seeds" in sizes else "members"
    cores = sorted(os.sched_getaffinity(0))[: sizes[what]]
    with ExitStack() as stack, ThreadPoolExecutor(len(cores)) as pool:
        workers = [
            stack.enter_context(
                peer(name, sizes | {what: len(range(sizes[what])[at :: len(cores)])}, core)
            )
            for at, core in enumerate(cores)
        ]
        yield lambda steps: max(pool.map(lambda worker: worker(steps), workers))
