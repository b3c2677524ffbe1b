"""Algorithm 15 of Benechehab (2026) on the host: from a model's logits to values and paths."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

from fmrl_jax.pretrained.numerals import Numerals, Ruler

Rollout = Literal["sampled", "mean", "mode"]


class Decoder(Protocol):
    """A model that has read a batch of prompts. Logits are those of the stems, then the endings."""

    logits: Float[np.ndarray, "prompts tokens vocabulary"]

    def fork(self, paths: int, room: int) -> None:
        """Start this many paths from the end of each prompt, with room for so many tokens."""

    def extend(
        self, tokens: Int[np.ndarray, "prompts paths new"]
    ) -> Float[np.ndarray, "prompts paths vocabulary"]:
        """Add tokens to each path, and give the logits after the last."""

    def peek(
        self, tokens: Int[np.ndarray, "prompts paths options"]
    ) -> Float[np.ndarray, "prompts paths options vocabulary"]:
        """The logits after each optional next token. The paths stay as they are."""

    def peek_inside(
        self, lengths: Int[np.ndarray, " places"], tokens: Int[np.ndarray, " options"]
    ) -> Float[np.ndarray, "prompts places options vocabulary"]:
        """The same, after the first so many tokens of each prompt."""


class Measurements(NamedTuple):
    """Noisy measurements of the future: ``values[t] = matrix @ series[t] + noise``.

    The noise is standard normal. Each sample path has its own ``draws`` of it.
    """

    matrix: Float[Any, "*batch measured series"]
    values: Float[Any, "*batch horizon measured"]
    draws: Float[Any, "*batch samples horizon measured"]


def next_distributions(
    decoder: Decoder, numerals: Numerals, values: int
) -> Float[np.ndarray, "prompts values bins"]:
    """After each of the prompts' values, the probability of each bin."""
    lengths = np.array([numerals.length(count + 1) for count in range(values)])
    stems = numerals.stems
    after_stems = decoder.peek_inside(lengths, stems) if len(stems) else None
    return _chain(numerals, decoder.logits[:, lengths - 1], after_stems)


def continue_series(
    read: Callable[[np.ndarray], Decoder],
    numerals: Numerals,
    context: Float[np.ndarray, "batch series rows"],
    uniforms: Float[np.ndarray, "batch series samples horizon"],
    known: Measurements | None,
    *,
    rollout: Rollout,
    most_paths: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean, ``[batch, series, horizon]``, and sample paths in the shape of ``uniforms``.

    A sample is the quantile of its uniform draw, so a forecast depends on its draws alone. At most
    ``most_paths`` paths of each series are held at a time.
    """
    ruler = Ruler.fit(context.astype(np.float64), numerals.bins)
    bins = ruler.nearest(context)
    decoder = read(numerals.spell(bins).reshape(-1, numerals.length(context.shape[-1])))
    count = uniforms.shape[2]
    size = most_paths if rollout == "sampled" else count
    means, samples = [], []
    for part in np.array_split(np.arange(count), -(-count // size)):
        seen = known and known._replace(draws=known.draws[:, part])
        mean, paths = _roll_out(decoder, numerals, ruler, bins, uniforms[:, :, part], seen, rollout)
        means.append(mean * len(part) / count)
        samples.append(paths)
    return np.sum(means, axis=0), np.concatenate(samples, axis=2)


def _roll_out(
    decoder: Decoder,
    numerals: Numerals,
    ruler: Ruler,
    context: np.ndarray,
    uniforms: np.ndarray,
    known: Measurements | None,
    rollout: Rollout,
) -> tuple[np.ndarray, np.ndarray]:
    batch, series, count, horizon = uniforms.shape
    paths = count if rollout == "sampled" else 1
    decoder.fork(1, 0)
    logits, fed, means, samples = decoder.logits[:, -1:], context[..., -1:], [], []
    for step in range(horizon):
        draws = uniforms[..., step].reshape(batch * series, count).astype(np.float64)
        places = _draw(decoder, numerals, logits, draws, apart=step > 0 and rollout == "sampled")
        drawn, mean, mode, spread = (np.reshape(x, (batch, series, -1)) for x in places)
        low, high = _reach(ruler, context, fed)
        drawn, mean, mode = (np.clip(x, low, high) for x in (drawn, mean, mode))
        drawn, point = ruler.value(drawn), ruler.value(mode if rollout == "mode" else mean)
        if known is not None:
            variance, measured = spread * ruler.width**2, known.values[:, None, step]
            noisy = measured + known.draws[:, :, step]
            drawn = _condition(drawn, variance, known.matrix, noisy)
            point = _condition(point, variance, known.matrix, measured)
        # Averaging each path's expectation, not its draw, takes this step's noise out of the mean.
        means.append(point.mean(axis=-1))
        samples.append(drawn)
        if step + 1 < horizon:
            if not step:
                decoder.fork(paths, numerals.length(horizon - 1) - numerals.length(0))
            fed = ruler.nearest(drawn if rollout == "sampled" else point)
            logits = decoder.extend(numerals.spellings[fed.reshape(batch * series, paths)])
    return np.stack(means, axis=-1), np.stack(samples, axis=-1)


def _reach(ruler: Ruler, context: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bins between which a path goes on.

    A model that counts past the greatest number starts again at the least. So a smooth series that
    has left its context's range moves no faster than it did there.
    """
    step = np.abs(np.diff(context)).max(axis=-1, keepdims=True, initial=0) + 1
    margin = ruler.margin_of(ruler.bins)
    outside = (last < margin) | (last >= ruler.bins - margin)
    step = np.where(outside & (step <= margin), step, np.inf)
    return last - step, last + step


def _draw(
    decoder: Decoder, numerals: Numerals, logits: np.ndarray, draws: np.ndarray, *, apart: bool
) -> tuple[np.ndarray, ...]:
    """Samples of the next value, and the mean, mode and variance on each path, all in bins.

    Where the samples are ``apart``, each is on a path of its own.
    """
    stems, (prompts, paths, _) = numerals.stems, logits.shape
    if not len(stems) or not apart:
        options = np.broadcast_to(stems, (prompts, paths, len(stems)))
        chances = _chain(numerals, logits, decoder.peek(options) if len(stems) else None)
        chosen, rest = _quantile(chances, draws)
        mean, variance = _moments(chances)
        return chosen + rest - 0.5, mean, chances.argmax(axis=-1), variance
    # Each path needs only the endings of the stem that it draws.
    first, size = _softmax(logits[..., : len(stems)]), len(numerals.endings)
    stem, rest = _quantile(first, draws)
    last = _softmax(decoder.peek(stems[stem][..., None])[:, :, 0, len(stems) :])
    ending, rest = _quantile(last, rest)
    (coarse, between), (fine, within) = _moments(first), _moments(last)
    mean = size * coarse + fine
    return size * stem + ending + rest - 0.5, mean, mean, size**2 * between + within


def _chain(numerals: Numerals, logits: np.ndarray, after_stems: np.ndarray | None) -> np.ndarray:
    """Each bin's probability: that of its stem, times that of its ending after that stem."""
    if after_stems is None:
        return _softmax(logits)
    stems = len(numerals.stems)
    joint = _softmax(logits[..., :stems])[..., None] * _softmax(after_stems[..., stems:])
    return joint.reshape(*logits.shape[:-1], numerals.bins)


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return weights / weights.sum(axis=-1, keepdims=True)


def _quantile(chances: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bin that each level falls in, and how far through it: a fresh uniform draw."""
    chances = np.broadcast_to(chances, (*levels.shape, chances.shape[-1]))
    below = np.cumsum(chances, axis=-1) - chances
    chosen = (below <= levels[..., None]).sum(axis=-1, keepdims=True) - 1
    start, size = (np.take_along_axis(x, chosen, axis=-1)[..., 0] for x in (below, chances))
    return chosen[..., 0], np.clip((levels - start) / np.maximum(size, 1e-300), 0, 1 - 1e-9)


def _moments(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places = np.arange(chances.shape[-1])
    mean = chances @ places
    return mean, (chances * (places - mean[..., None]) ** 2).sum(axis=-1) + 1 / 12


def _condition(
    values: Float[np.ndarray, "batch series paths"],
    variances: Float[np.ndarray, "batch series #paths"],
    matrix: Float[np.ndarray, "batch measured series"],
    measured: Float[np.ndarray, "batch #paths measured"],
) -> Float[np.ndarray, "batch series paths"]:
    """A Kalman update of independent series. Each moves as far as the model is unsure of it."""
    values, matrix = values.swapaxes(1, 2)[..., None], matrix[:, None].astype(np.float64)
    cross = variances.swapaxes(1, 2)[..., None] * matrix.mT
    surprise = measured[..., None] - matrix @ values
    moved = values + cross @ np.linalg.solve(matrix @ cross + np.eye(matrix.shape[-2]), surprise)
    return moved[..., 0].swapaxes(1, 2)
