"""A forecast of 20 steps beside one that reads its whole prompt again at each step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.speed.timing import Turns, hardware, matrix_peak, seconds, show_speed
from fmrl_jax.pretrained import LanguageModel
from fmrl_jax.pretrained.sampling import continue_series
from fmrl_jax.runs.stopwatch import Stopwatch

MODEL, CONTEXT, HORIZON = "openai-community/gpt2", 300, 20
PATHS = 8
"""The default of 32 gains more from the cache, and takes the peer four times as long."""
ROUNDS, BRIDGE_ROUNDS = 2, 25


class Uncached:
    """A ``Decoder`` without a cache. It has our model, with its small head and fused GELU."""

    def __init__(self, model: Any, tokens: np.ndarray) -> None:
        self._model, self._prompts = model, tokens[:, None]
        self.logits = self._last(self._prompts)

    def fork(self, paths: int, room: int) -> None:
        self._paths = self._prompts.repeat(paths, axis=1)

    def extend(self, tokens: np.ndarray) -> np.ndarray:
        self._paths = np.concatenate([self._paths, tokens], axis=-1)
        return self._last(self._paths)

    def _last(self, tokens: np.ndarray) -> np.ndarray:
        import torch

        ids = torch.as_tensor(tokens.reshape(-1, tokens.shape[-1]), device=self._model.device)
        logits = self._model(input_ids=ids, use_cache=False, logits_to_keep=1).logits
        return logits.float().cpu().numpy().reshape(*tokens.shape[:2], -1)


def run() -> dict[str, Any]:
    language, key = LanguageModel(MODEL), jax.random.key(0)
    host, steps = language._host(), np.arange(CONTEXT)
    noise = np.random.default_rng(0).normal(size=CONTEXT)
    series = (np.sin(steps / 2.3) + 0.5 * np.sin(steps / 7) + 0.1 * noise).astype(np.float32)
    # The draws that continue_series makes from this key.
    uniforms = np.asarray(jax.random.uniform(jax.random.split(key)[0], (1, 1, PATHS, HORIZON)))
    found: dict[str, Any] = {}

    def on_host(name: str, read: Callable[..., Any]) -> None:
        with host.in_use():
            inputs = host.numerals, series[None, None], uniforms, None
            paths = continue_series(read, *inputs, rollout="sampled", most_paths=PATHS)[1]
        found[name] = paths[0, 0]

    compiled = jax.jit(partial(language.continue_series, horizon=HORIZON, num_samples=PATHS))

    def bridged() -> None:
        found["ours"] = np.asarray(compiled(key, series[:, None]).samples)[..., 0]

    with Stopwatch() as stopwatch:
        bridged()
    cached = partial(host.read, longest=host.numerals.length(CONTEXT + HORIZON))
    peer = partial(on_host, "uncached", partial(Uncached, host.model))
    speed = Turns({"uncached": partial(seconds, peer)})
    for _ in range(ROUNDS + 1):
        speed.add(seconds(bridged))
    bridge = Turns({"direct": partial(seconds, partial(on_host, "direct", cached))})
    for _ in range(BRIDGE_ROUNDS + 1):
        bridge.add(seconds(bridged))
    result, direct = speed.medians(), bridge.medians()
    weights = sum(x.numel() for name, x in host.model.named_parameters() if ".h." in name)
    tokens = CONTEXT + PATHS * (HORIZON - 1)
    return result | {
        "compile_s": stopwatch.timing()["compile_s"],
        "fraction_of_peak": 2 * weights * tokens / result["ours_s"] / matrix_peak(),
        "bridge_cost": direct["ours_s"] / direct["peers"]["direct"] - 1,
        # A sample is a quantile of its distribution, so equal draws compare the distributions.
        "sample_difference": np.abs(found["ours"] - found["uncached"]).max() / series.std(),
        "sizes": {"model": MODEL, "context": CONTEXT, "horizon": HORIZON, "paths": PATHS},
        "hardware": hardware(),
    }


def show(result: dict[str, Any]) -> str:
    title = f"{HORIZON} steps of {PATHS} paths from a context of {CONTEXT}, with {MODEL}"
    return (
        f"{show_speed(title, result)}\n"
        f"  The samples differ by at most {result['sample_difference']:.1g} deviations\n"
        f"  The bridge costs {result['bridge_cost']:+.1%} over calling the model directly"
    )
