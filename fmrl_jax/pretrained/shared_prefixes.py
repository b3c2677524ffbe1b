"""Reading once what the texts of a batch start with: a group's prompt, or a system message."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

MOST_TOKENS = 2048
"""Past this, attention over the one joined sequence costs more than the sharing saves."""
_UNSHARED = ("inputs_embeds", "output_attentions", "output_hidden_states", "output_router_logits")


def share_prefixes(model: Any) -> bool:
    """Make a causal model do so, if a trial shows that its results stay the same."""
    body, config = model.base_model, model.config.get_text_config()
    plain, reach = body.forward, getattr(config, "sliding_window", None) or np.inf

    @functools.wraps(plain)
    def forward(input_ids: Any = None, **given: Any) -> Any:
        cache = given.get(_cache_name(plain))
        mask: Any = given.get("attention_mask")
        if (
            input_ids is None
            or getattr(mask, "shape", None) != input_ids.shape
            or input_ids.shape[1] >= reach
            or any(given.get(name) is not None and given[name] is not False for name in _UNSHARED)
            or not (cache is None or type(cache) is transformers.DynamicCache)
        ):
            return plain(input_ids, **given)
        nodes, firsts = _tree(input_ids.tolist(), mask.tolist())
        if not 0 < len(firsts) <= min(MOST_TOKENS, input_ids.numel() // 2):
            return plain(input_ids, **given)
        return _read_tree(plain, body.dtype, input_ids, nodes, firsts, given)

    body.forward = forward
    try:
        with torch.no_grad():
            if _agree(forward, plain, model):
                return True
    except Exception:  # A model that takes no mask of its own may raise anything.
        pass
    del body.forward
    return False


def _cache_name(forward: Callable[..., Any]) -> str:
    """It differs between releases of transformers."""
    return "cache" if "cache" in inspect.signature(forward).parameters else "past_key_values"


def _tree(rows: list[list[int]], real: list[list[int]]) -> tuple[np.ndarray, np.ndarray]:
    """Each token's node in the tree of prefixes, or -1; and each node's first row and column."""
    nodes = np.full(np.shape(rows), -1)
    firsts: list[tuple[int, Any]] = []
    children: dict[tuple[int, int], int] = {}
    for row, tokens in enumerate(rows):
        node = -1
        for column in np.flatnonzero(real[row]):
            node = children.setdefault((node, tokens[column]), len(children))
            nodes[row, column] = node
            if node == len(firsts):
                firsts.append((row, column))
    return nodes, np.array(firsts)


def _read_tree(
    plain: Callable[..., Any], dtype: Any, tokens: Any, nodes: Any, firsts: Any, given: Any
) -> Any:
    """Run the nodes as one sequence, in which each sees only its ancestors."""
    count, (rows, columns) = len(firsts), firsts.T
    sees = np.zeros((count, count + 1), bool)  # Padding lands in the last column.
    paths = np.where(np.arange(nodes.shape[1]) <= columns[:, None], nodes[rows], -1)
    np.put_along_axis(sees, paths, True, axis=1)
    allowed = torch.tensor(sees[:, :-1], device=tokens.device)
    bias = torch.zeros_like(allowed, dtype=dtype).masked_fill(~allowed, torch.finfo(dtype).min)
    cache = given.get(name := _cache_name(plain))
    found = plain(
        tokens[rows, columns][None],
        attention_mask=bias[None, None],
        position_ids=allowed.sum(dim=1)[None] - 1,
        use_cache=cache is not None,
        **{name: None if cache is None else transformers.DynamicCache()},
    )
    places = torch.tensor(nodes, device=tokens.device).clamp(min=0)

    def spread(values: Any, axis: int) -> Any:
        # Unlike plain indexing, this sums its gradient in a fixed order.
        return values[0].index_select(axis, places.ravel()).unflatten(axis, places.shape)

    found.last_hidden_state = spread(found.last_hidden_state, 0)
    if cache is not None:
        for index, layer in enumerate(found[name].layers):
            cache.update(*(spread(x, 1).transpose(0, 1) for x in (layer.keys, layer.values)), index)
        found[name] = cache
    return found


def _agree(shared: Callable[..., Any], plain: Callable[..., Any], model: Any) -> bool:
    """On four texts that part after eight tokens, and on one more token after each."""
    tokens = torch.arange(48, device=model.device).reshape(4, 12) % 11 + 1
    tokens[:, :8] = tokens[0, :8]
    mask, found = torch.ones_like(tokens), []
    for forward in (shared, plain):
        cached = {
            _cache_name(plain): transformers.DynamicCache(config=model.config),
            "use_cache": True,
        }
        first = forward(tokens[:, :-1], attention_mask=mask[:, :-1], **cached)[0]
        found.append(torch.cat([first, plain(tokens[:, -1:], attention_mask=mask, **cached)[0]], 1))
    errors = (found[0] - found[1]).norm(dim=-1) / found[1].norm(dim=-1)
    return bool(errors.mean() < 1e-3)
