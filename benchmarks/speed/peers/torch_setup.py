"""What every peer in PyTorch needs to run at its best."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.speed.peers.serving import Advance


def set_up(threads: int, device: str) -> None:
    torch.set_flush_denormal(True)  # as XLA does; denormals would slow the peer down
    torch.set_num_threads(threads)
    if device == "cuda":
        torch.set_float32_matmul_precision("high")  # TF32, which JAX takes by default


def compiled(function: Any, way: str, device: str) -> Any:
    """The function as this way runs it. On a GPU, compiling also records CUDA graphs."""
    if "compile" not in way:
        return function
    mode = "reduce-overhead" if device == "cuda" else None
    return torch.compile(function, mode=mode, dynamic=False)


def repeating(device: str, *steps: Callable[[], Any]) -> Advance:
    """Independent networks take their steps one after another, while each is in the cache."""

    def advance(count: int) -> None:
        for step in steps:
            for _ in range(count):
                torch.compiler.cudagraph_mark_step_begin()
                step()
        if device == "cuda":
            torch.cuda.synchronize()

    return advance
