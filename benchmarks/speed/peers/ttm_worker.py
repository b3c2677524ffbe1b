"""A linear adapter around TTM, in PyTorch and with the model of its makers' package."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from tsfm_public.models.tinytimemixer import TinyTimeMixerForPrediction

from benchmarks.speed.peers.serving import Advance, serve
from benchmarks.speed.peers.torch_setup import compiled, repeating, set_up


def build(way: str, device: str, context: int, horizon: int, **settings: Any) -> Advance:
    set_up(settings["threads"], device)
    model = TinyTimeMixerForPrediction.from_pretrained(settings["model"]).to(device)
    model.eval().requires_grad_(False)
    folder, channels = Path(settings["folder"]), settings["channels"]
    values = torch.from_numpy(np.load(folder / "series.npy")).to(device)

    # Its forecasts of a whole context and of a short one, for ours to be checked against.
    parts = values[None, :context], values[None, :100]
    found = [model(x, past_observed_mask=torch.ones_like(x)).prediction_outputs[0] for x in parts]
    np.save(folder / "forecasts.npy", torch.stack(found).cpu().numpy())

    encoder, decoder = (torch.nn.Linear(channels, channels, device=device) for _ in range(2))
    for layer in (encoder, decoder):
        torch.nn.init.eye_(layer.weight)
    weights = [*encoder.parameters(), *decoder.parameters()]
    optimiser = torch.optim.Adam(weights, 1e-3, fused=True)
    windows = values.unfold(0, context + horizon, 1).transpose(1, 2)

    def error(batch: Any) -> Any:
        rows, targets = batch.split([context, horizon], dim=1)
        mean = rows.mean(1, keepdim=True)
        scale = (rows.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
        latent = model(encoder((rows - mean) / scale), return_loss=False).prediction_outputs
        return (decoder(latent) * scale + mean - targets).square().mean()

    loss = compiled(error, way, device)

    def step() -> None:
        optimiser.zero_grad()
        loss(windows[torch.randint(len(windows), (settings["batch"],), device=device)]).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()

    return repeating(device, step)


if __name__ == "__main__":
    serve(build)
