"""Where a language model looks while it reads a series (Benechehab 2026, Figure 4.2).

    python examples/attention_maps.py [MODEL] [IMAGE] [RECORDINGS] [COLUMN]

The third series is a pendulum's speed, or the column at that place (from 0) of the recordings.
"""

import sys
from typing import Any

import jax
import numpy as np
import torch
import transformers
from matplotlib.figure import Figure

from fmrl_jax.data import load_trajectories
from fmrl_jax.envs import make_env, rollout
from fmrl_jax.pretrained import LanguageModel

ROWS = 100


def attention(name: str, series: list[np.ndarray]) -> list[np.ndarray]:
    """For each series ``[layers, values, values]``: the mean over heads, gathered by value."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, attn_implementation="eager", dtype=torch.float32, use_safetensors=True
    )
    maps = []
    for values in series:
        text = LanguageModel(name).prompt(values)
        tokens = tokenizer(text, return_offsets_mapping=True)
        with torch.inference_mode():
            layers = model(torch.tensor([tokens["input_ids"]]), output_attentions=True).attentions
        ends = np.array(tokens["offset_mapping"])[:, 1]
        owners = (ends[:, None] - 1) // (len(text) // len(values)) == np.arange(len(values))
        weights = torch.cat(layers).mean(dim=1).numpy()
        maps.append((owners / owners.sum(axis=0)).T @ weights @ owners)
    return maps


def main(
    name: str = "openai-community/gpt2",
    image: str = "attention.png",
    recordings: str | None = None,
    column: str = "0",
) -> list[np.ndarray]:
    steps = np.arange(ROWS)
    if recordings is None:
        measured: Any = rollout(make_env("pendulum"), jax.random.key(0), ROWS).observation[:, 2]
    else:
        measured = load_trajectories(recordings).observations[:ROWS, int(column)]
    series = {
        "A pulse": (steps % 20 < 3).astype(float),
        "Constant stretches": np.array([0.0, 2.0, 1.0])[steps // 10 % 3],
        "A measured series": np.asarray(measured),
    }
    figure, shown = Figure((11, 5), layout="constrained"), []
    grid = figure.subplots(2, 3, height_ratios=(1, 4), sharex="col")
    maps = attention(name, list(series.values()))
    for (title, values), layers, (top, bottom) in zip(series.items(), maps, grid.T, strict=True):
        # Every layer parks attention on the first value. Show the one that reaches back the most
        # to others.
        layer = np.tril(layers[:, 1:, 1:], -5).sum(axis=(1, 2)).argmax()
        shown.append(layers[layer])
        top.plot(values)
        top.set_title(f"{title}: layer {layer}")
        bottom.imshow(layers[layer], vmax=np.quantile(layers[layer, 1:, 1:], 0.99), aspect="auto")
        bottom.set(xlabel="The value looked at", ylabel="The value being read")
    figure.savefig(image, dpi=120)
    return shown


if __name__ == "__main__":
    main(*sys.argv[1:])
