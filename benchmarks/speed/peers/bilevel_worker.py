"""The bilevel problem of ``fmrl bench`` in PyTorch."""

from typing import Any

import torch

from benchmarks.speed.peers.serving import Advance, serve
from benchmarks.speed.peers.torch_setup import compiled, repeating, set_up

RATE, DAMPING, SCALE_REACH = 1e-2, 1.0, 4.0


def build(way: str, threads: int, device: str, **sizes: Any) -> Advance:
    set_up(threads, device)
    size, hidden = sizes["size"], sizes["hidden"]
    inputs = 10 * torch.rand(sizes["rows"], size, device=device) - 5
    targets = inputs + torch.randn_like(inputs) / 2
    first = torch.nn.Linear(size, hidden, device=device)
    head = torch.nn.Linear(hidden + size, 2 * size, device=device)
    torch.nn.init.zeros_(head.weight)
    shared, log_root = (torch.zeros(x, device=device, requires_grad=True) for x in (size, ()))
    weights = [*first.parameters(), *head.parameters(), shared]
    outer_optimiser = torch.optim.Adam([log_root], RATE, fused=True)

    def policy() -> tuple[Any, Any]:
        features = torch.cat([torch.nn.functional.silu(first(inputs)), inputs], dim=1)
        mean, own = head(features).chunk(2, dim=1)
        return mean - targets, shared + SCALE_REACH * torch.tanh(own / SCALE_REACH)

    def inner(log_root: Any) -> Any:
        error, log_scale = policy()
        losses = (2 * log_root).exp() * (error.square() + (2 * log_scale).exp()) - log_scale
        return losses.sum() / len(inputs)

    def gradient(value: Any, **options: Any) -> Any:
        return torch.cat([x.ravel() for x in torch.autograd.grad(value, weights, **options)])

    # What torch compiles has no second derivative, so it serves the inner steps only.
    inner_loss = compiled(inner, way, device)

    def step() -> None:
        optimiser = torch.optim.Adam(weights, RATE, fused=True)
        for _ in range(sizes["inner_steps"]):
            optimiser.zero_grad()
            inner_loss(log_root.detach()).backward()
            optimiser.step()
        error, log_scale = policy()
        residual = gradient(
            ((error / log_scale.exp()).square() / 2 + log_scale).sum() / len(inputs)
        )
        slope = gradient(inner(log_root), create_graph=True)
        found, direction, norm = torch.zeros_like(residual), residual, residual @ residual
        for _ in range(sizes["linear_steps"]):
            product = gradient(slope @ direction, retain_graph=True) + DAMPING * direction
            length = norm / (direction @ product)
            found, residual = found + length * direction, residual - length * product
            norm, earlier = residual @ residual, norm
            direction = residual + norm / earlier * direction
        (log_root.grad,) = torch.autograd.grad(-slope @ found, log_root)
        outer_optimiser.step()

    return repeating(device, step)


if __name__ == "__main__":
    serve(build)
