"""A peer's processes: one with all the cores, or one on each core or GPU."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax

from benchmarks.speed.peers.environment import Packages, python_with
from fmrl_jax.backend.process import available_cores, cache_folder

ROOT = Path(__file__).parents[3]


@dataclass(frozen=True)
class Peer:
    """A worker in this folder, and the ways in which it can do the work."""

    module: str
    packages: Packages
    ways: tuple[str, ...]
    """Each is the name under which it counts and, after a comma, how it runs."""
    divides: str | None = None
    """The size that processes can share out, such as the members."""


@dataclass(frozen=True)
class Share:
    """What one process does, and where."""

    sizes: Mapping[str, Any]
    core: int | None = None
    variables: Mapping[str, str | None] = field(default_factory=dict)
    """For its environment. None removes one."""


def peer_device() -> str:
    """torch has no TPU, and no second process can share one."""
    return "cuda" if jax.default_backend() == "gpu" else "cpu"


def arrangements(peer: Peer, sizes: Mapping[str, Any]) -> dict[str, list[Share]]:
    """The uses of the machine to try. Processes never wait for each other, which flatters them."""
    whole, what = sizes | {"first": 0}, peer.divides  # type: ignore[operator]

    def dealt(count: int) -> list[Mapping[str, Any]]:
        if what is None:
            return [whole]
        count = min(count, sizes[what])
        edges = [sizes[what] * at // count for at in range(count + 1)]
        return [
            whole | {what: edges[at + 1] - edges[at], "first": edges[at]} for at in range(count)
        ]

    found = {"one process": [Share(whole)]}
    if peer_device() == "cuda":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        cards = visible.split(",") if visible else list(map(str, range(jax.local_device_count())))
        if len(parts := dealt(len(cards))) > 1:
            found["a process on each GPU"] = [
                Share(part, variables={"CUDA_VISIBLE_DEVICES": card})
                for part, card in zip(parts, cards, strict=False)
            ]
    elif available_cores() > 1 and hasattr(os, "sched_getaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        found["a process on each core" if what else "one core"] = list(
            map(Share, dealt(len(cores)), cores)
        )
    return found


@dataclass(frozen=True)
class Processes:
    """Those of one arrangement. They get the same requests, and work on them at once."""

    name: str
    workers: Sequence[Any]

    def send(self, *request: Any) -> None:
        for worker in self.workers:
            print(json.dumps(request), file=worker.stdin, flush=True)

    def receive(self) -> list[Any]:
        answers = [worker.stdout.readline() for worker in self.workers]
        if not all(answers):
            raise RuntimeError(f"{self.name} stopped; its message is above.")
        return list(map(json.loads, answers))

    def seconds(self, way: str, steps: int) -> float:
        """For each step, in the slowest process."""
        self.send(way, steps)
        return float(max(self.receive()))


@contextmanager
def start(peer: Peer, shares: Sequence[Share]) -> Iterator[Processes]:
    python, device = python_with(peer.packages), peer_device()
    inherited = {
        **os.environ,
        "JAX_PLATFORMS": device,  # It then fails, and does not fall back on the CPU.
        "JAX_NUM_CPU_DEVICES": None,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
    }
    with ExitStack() as stack:
        workers = []
        for share in shares:
            threads = available_cores() if share.core is None else 1
            settings = json.dumps({**share.sizes, "threads": threads, "device": device})
            # XLA compiles for the cores that it sees, which the key of its cache leaves out.
            cache = {"JAX_COMPILATION_CACHE_DIR": str(cache_folder() / "peers" / f"cores{threads}")}
            variables = {**inherited, **cache, **share.variables}
            pinned = [] if share.core is None else ["taskset", "--cpu-list", str(share.core)]
            worker = subprocess.Popen(
                [*pinned, str(python), "-m", f"benchmarks.speed.peers.{peer.module}", settings],
                cwd=ROOT,
                env={name: value for name, value in variables.items() if value is not None},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            workers.append(stack.enter_context(worker))
        yield Processes(peer.module, workers)
