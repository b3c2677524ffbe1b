"""A linear adapter around TTM, in PyTorch and with the model of its makers' package."""

import json
import sys

import numpy as np
import torch
from tsfm_public.models.tinytimemixer import TinyTimeMixerForPrediction

from benchmarks.speed.peers.serving import serve


def main() -> None:
    settings = json.loads(sys.argv[2])
    torch.set_flush_denormal(True)
    torch.set_num_threads(settings["threads"])
    model = TinyTimeMixerForPrediction.from_pretrained(settings["model"])
    model.eval().requires_grad_(False)
    context, horizon, channels = (settings[name] for name in ("context", "horizon", "channels"))

    # Its forecasts of a whole context and of a short one, for ours to be checked against.
    values = torch.from_numpy(np.load(settings["file"]))
    parts = values[None, :context], values[None, :100]
    found = [model(x, past_observed_mask=torch.ones_like(x)).prediction_outputs[0] for x in parts]
    np.save(settings["file"], torch.stack(found).numpy())

    encoder, decoder = (torch.nn.Linear(channels, channels) for _ in range(2))
    for layer in (encoder, decoder):
        torch.nn.init.eye_(layer.weight)
    weights = [*encoder.parameters(), *decoder.parameters()]
    optimiser = torch.optim.Adam(weights, 1e-3, fused=True)
    windows = values.unfold(0, context + horizon, 1).transpose(1, 2)

    def advance(count: int) -> None:
        for _ in range(count):
            batch = windows[torch.randint(len(windows), (settings["batch"],))]
            rows, targets = batch.split([context, horizon], dim=1)
            mean = rows.mean(1, keepdim=True)
            scale = (rows.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
            latent = model(encoder((rows - mean) / scale), return_loss=False).prediction_outputs
            optimiser.zero_grad()
            (decoder(latent) * scale + mean - targets).square().mean().backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()

    serve(advance)


if __name__ == "__main__":
    main()
