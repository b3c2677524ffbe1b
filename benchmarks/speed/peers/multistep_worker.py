"""The multi-step loss in PyTorch, with our step's work: sampling, clipping and AdamW."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch

from benchmarks.speed.peers.serving import Advance, serve
from benchmarks.speed.peers.torch_setup import compiled, repeating, set_up


def _loss(layers: list[Any], rows: Any, starts: Any, weights: Any) -> Any:
    """Of one member or, with an axis in front of the layers and the starts, summed over several."""
    size, product = layers[-1].shape[-1], torch.addmm if starts.ndim == 1 else torch.baddbmm
    steps = torch.arange(len(weights) + 1, device=rows.device).view(-1, *[1] * starts.ndim)
    windows = rows[starts + steps]
    state, states = windows[0, ..., :size], []
    for row in windows[:-1]:
        x = torch.cat([state, row[..., size:]], -1)
        for kernel, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
            x = torch.nn.functional.silu(product(bias, x, kernel))
        state = state + product(layers[-1], x, layers[-2])
        states.append(state)
    errors = (torch.stack(states) - windows[1:, ..., :size]).square().mean((-2, -1))
    return (weights @ errors).sum()


def _excess(gradients: list[Any]) -> Any:
    """How many times each member's gradient is longer than 1."""
    norms = [torch.linalg.vector_norm(x, dim=(-2, -1), keepdim=True) for x in gradients]
    return torch.linalg.vector_norm(torch.stack(norms), dim=0).clamp(min=1)


def _trainer(way: str, rows: Any, members: tuple[int, ...], **sizes: Any) -> Callable[[], None]:
    device, horizon = sizes["device"], sizes["horizon"]
    layers = []
    for a, b in pairwise([sizes["obs"] + sizes["act"], *sizes["hidden"], sizes["obs"]]):
        layers += [torch.randn(*members, a, b) / (3 * a) ** 0.5, torch.zeros(*members, 1, b)]
    layers = [x.to(device).requires_grad_() for x in layers]
    optimiser = torch.optim.AdamW(layers, lr=1e-3, betas=(0.9, 0.99), fused=True)
    weights = torch.softmax(torch.arange(horizon) * torch.tensor(0.75).log(), 0).to(device)
    loss = compiled(_loss, way, device)

    def step() -> None:
        starts = torch.randint(len(rows) - horizon, (*members, sizes["batch"]), device=device)
        optimiser.zero_grad()
        loss(layers, rows, starts, weights).backward()
        gradients = [x.grad for x in layers]
        scale = 1 / _excess(gradients)
        for gradient in gradients:
            gradient.mul_(scale)
        optimiser.step()

    return step


def build(way: str, members: int, threads: int, rows: int, **sizes: Any) -> Advance:
    set_up(threads, device := sizes["device"])
    data = torch.randn(rows, sizes["obs"] + sizes["act"], device=device)
    groups = [(members,)] if "batched" in way else [()] * members
    return repeating(device, *(_trainer(way, data, group, **sizes) for group in groups))


if __name__ == "__main__":
    serve(build)
