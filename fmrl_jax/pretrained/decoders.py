"""Two ways to keep a causal model's attention cache. Both follow ``sampling.Decoder``."""

import copy
import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
import transformers

_SHARED = "fmrl_shared"
_attend: ContextVar[Callable[..., torch.Tensor]] = ContextVar("attend")
PEEKED_PLACES = 64
"""How many places of a prompt are branched from at a time, which bounds the attention's scores."""


def _attention(
    module: Any, query: Any, key: Any, value: Any, mask: Any, scaling: Any = None, **_: Any
) -> tuple[torch.Tensor, None]:
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    return _attend.get()(query * scale, key, value).transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(_SHARED, _attention)


def _tensor(model: Any, tokens: Any) -> torch.Tensor:
    return torch.as_tensor(np.array(tokens), dtype=torch.long, device=model.device)


def _numpy(logits: torch.Tensor) -> np.ndarray:
    if not logits.isfinite().all():
        raise FloatingPointError("The language model gave logits that are not finite.")
    return logits.float().cpu().numpy()


class SharedCache:
    """All paths attend to one copy of their prompt's keys and values.

    The model keeps no cache itself. Its layers call our attention in turn, which holds the cache.
    """

    def __init__(self, model: Any, tokens: np.ndarray) -> None:
        self._model, self._length = model, tokens.shape[1]
        self._prompts: list[tuple[torch.Tensor, torch.Tensor]] = []

        def attend(layer: int, query: Any, key: Any, value: Any) -> torch.Tensor:
            self._prompts.append((key.contiguous(), value.contiguous()))
            return torch.nn.functional.scaled_dot_product_attention(
                query, key, value, is_causal=True, scale=1.0, enable_gqa=True
            )

        self.logits = self._run(tokens, np.arange(self._length), attend)

    def fork(self, paths: int, room: int) -> None:
        self._used = 0
        self._paths = []  # The old ones go before the new ones come.
        self._paths = [
            [x.new_empty((*x.shape[:2], paths, room, x.shape[-1])) for x in pair]
            for pair in self._prompts
        ]

    def extend(self, tokens: np.ndarray) -> np.ndarray:
        new = tokens.shape[-1]
        logits = self._branch(tokens, self._length + self._used + np.arange(new), keep=True)
        self._used += new
        return logits[:, :, -1]

    def peek(self, tokens: np.ndarray) -> np.ndarray:
        return self._branch(tokens, np.array(self._length + self._used), keep=False)

    def peek_inside(self, lengths: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        found = []
        for part in np.array_split(lengths, -(-len(lengths) // PEEKED_PLACES)):
            options = np.broadcast_to(tokens, (len(self.logits), len(part), len(tokens)))
            self.fork(len(part), 0)
            found.append(self._branch(options, part[:, None], keep=False, visible=part))
        return np.concatenate(found, axis=1)

    def _branch(
        self, tokens: np.ndarray, positions: np.ndarray, *, keep: bool, visible: Any = None
    ) -> np.ndarray:
        """Logits after each new token. Kept tokens follow one another; others are alternatives."""
        (prompts, paths, new), used, length = tokens.shape, self._used, self._length
        hidden = ~(np.tri(new, dtype=bool) if keep else np.eye(new, dtype=bool))
        among_new = torch.as_tensor(hidden, device=self._model.device)
        if visible is not None:
            length = visible.max()
            past_end = _tensor(self._model, np.arange(length) >= visible[:, None, None]).bool()

        def attend(layer: int, query: Any, key: Any, value: Any) -> torch.Tensor:
            heads = key.shape[1]  # Several heads of queries may share one of keys.
            groups = query.shape[1] // heads
            # From here on: [prompts, heads, paths, groups * new, features].
            query = query.reshape(prompts, heads, groups, paths, new, -1).transpose(2, 3)
            query = query.flatten(3, 4)
            key, value = (x.unflatten(2, (paths, new)) for x in (key, value))
            keys, values = (x[:, :, :length] for x in self._prompts[layer])
            own_keys, own_values = (x[..., :used, :] for x in self._paths[layer])
            shared = (query.flatten(2, 3) @ keys.mT).unflatten(2, (paths, -1))
            if visible is not None:
                shared.masked_fill_(past_end, -torch.inf)
            fresh = (query @ key.mT).masked_fill_(among_new.repeat(groups, 1), -torch.inf)
            weights = torch.cat([shared, query @ own_keys.mT, fresh], dim=-1).softmax(dim=-1)
            shared, own, fresh = weights.split([length, used, new], dim=-1)
            mixed = (shared.flatten(2, 3) @ values).unflatten(2, (paths, -1))
            mixed += own @ own_values + fresh @ value
            if keep:
                for store, latest in zip(self._paths[layer], (key, value), strict=True):
                    store[..., used : used + new, :] = latest
            mixed = mixed.unflatten(3, (groups, new)).transpose(2, 3)
            return mixed.reshape(prompts, heads * groups, paths * new, -1)

        positions = np.broadcast_to(positions, (paths, new)).ravel()
        logits = self._run(tokens.reshape(prompts, -1), positions, attend)
        return logits.reshape(prompts, paths, new, -1)

    def _run(self, tokens: Any, positions: Any, attend: Callable[..., torch.Tensor]) -> np.ndarray:
        model, layers = self._model, itertools.count()
        usual = model.config._attn_implementation
        marker = _attend.set(lambda *arguments: attend(next(layers), *arguments))
        model.config._attn_implementation = _SHARED
        try:
            places = _tensor(model, np.broadcast_to(positions, tokens.shape))
            found = model(input_ids=_tensor(model, tokens), position_ids=places, use_cache=False)
        finally:
            model.config._attn_implementation = usual
            _attend.reset(marker)
        return _numpy(found.logits)


class CopiedCache:
    """The model's own cache, copied for each path. It serves any architecture."""

    def __init__(self, model: Any, tokens: np.ndarray) -> None:
        self._model, self._tokens = model, tokens
        found = model(input_ids=_tensor(model, tokens), use_cache=True)
        # The cache's name differs between architectures, and between releases of transformers.
        self._name = next(
            key for key in found if key in ("cache", "past_key_values", "cache_params")
        )
        self._prompts = self._paths = found[self._name]
        self.logits = _numpy(found.logits)

    def fork(self, paths: int, room: int) -> None:
        self._paths = self._repeat(self._prompts, len(self.logits), paths)

    def extend(self, tokens: np.ndarray) -> np.ndarray:
        # A state-space model takes one token at a time.
        for column in tokens.reshape(-1, tokens.shape[-1]).T:
            logits = self._step(column, self._paths)
        return logits.reshape(*tokens.shape[:2], -1)

    def peek(self, tokens: np.ndarray) -> np.ndarray:
        cache = self._repeat(self._paths, tokens[..., 0].size, tokens.shape[-1])
        return self._step(tokens.ravel(), cache).reshape(*tokens.shape, -1)

    def peek_inside(self, lengths: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        reader = CopiedCache(self._model, self._tokens[:, : lengths[0]])
        options = np.broadcast_to(tokens, (len(self.logits), 1, len(tokens)))
        found = [reader.peek(options)]
        for first, last in itertools.pairwise(lengths):
            reader.extend(self._tokens[:, None, first:last])
            found.append(reader.peek(options))
        return np.concatenate(found, axis=1)

    def _repeat(self, cache: Any, rows: int, times: int) -> Any:
        cache = copy.deepcopy(cache)
        cache.reorder_cache(_tensor(self._model, np.arange(rows).repeat(times)))
        return cache

    def _step(self, tokens: np.ndarray, cache: Any) -> np.ndarray:
        inputs = {"input_ids": _tensor(self._model, tokens[:, None]), self._name: cache}
        return _numpy(self._model(**inputs, use_cache=True).logits[:, -1])
