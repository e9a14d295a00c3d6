"""Attention, and the rotary embedding and the cache that go with it."""

import math
from collections.abc import Mapping
from typing import Any

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Rules, Site, require_axis
from ipuflow.ops.movement import pad_axis

RULES = Rules()
ATTENTION = "ipuflow.attention"  # no operator of ONNX's: `recognition` makes it


def _by_head(x: Tensor, heads: int) -> Tensor:
    """(batch, heads, tokens, width), also from (batch, tokens, heads * width)."""
    require(x.ndim == 4 or (x.ndim == 3 and heads > 0), "it needs four axes, or three and the number of heads")
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)


def _joined_like(result: Tensor, x: Tensor) -> Tensor:
    return result if x.ndim == 4 else result.transpose(0, 2, 1, 3)


def _needs_scores(attributes: Mapping[str, Any], outputs: int) -> bool:
    """`ops.attention` never stores the scores, so it can neither give them out nor cap them."""
    return outputs > 3 or bool(attributes.get("softcap"))


@RULES.define("Attention", leaves_to_body=_needs_scores)
def _attention(
    site: Site,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    lengths: Tensor | None = None,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    **unused: float,
) -> list[Tensor]:
    queries = _by_head(q, q_num_heads)
    keys, values = _by_head(k, kv_num_heads), _by_head(v, kv_num_heads)
    tokens = queries.shape[2]
    offset: Tensor | int = 0  # of the first query among the keys
    if past_k is not None and past_v is not None:
        keys, values = ops.concatenate([past_k, keys], 2), ops.concatenate([past_v, values], 2)
        offset = past_k.shape[2]
    key_places = ops.arange(site.graph, keys.shape[2])

    limits = []
    if lengths is not None:
        lengths = lengths.reshape(-1, 1, 1, 1)
        offset = lengths - tokens
        limits.append(key_places < lengths)
    ahead = key_places - (ops.arange(site.graph, tokens)[:, None] + offset)
    is_triangle = bool(is_causal) and isinstance(offset, int) and offset == 0
    if is_causal and not is_triangle:
        limits.append(ahead <= 0)
    if left_window_size >= 0:
        limits.append(ahead >= -left_window_size)
    if right_window_size >= 0:
        limits.append(ahead <= right_window_size)

    if mask is not None and mask.dtype != bool and (limits or mask.dtype.kind != "f"):
        mask = mask.astype("float32")
    if mask is not None and mask.ndim and mask.shape[-1] < keys.shape[2]:  # the keys beyond it are hidden
        mask = pad_axis(mask, -1, 0, keys.shape[2] - mask.shape[-1], False if mask.dtype == bool else -math.inf)
    for is_seen in limits:
        if mask is None:
            mask = is_seen
        else:
            mask = mask & is_seen if mask.dtype == bool else ops.where(is_seen, mask, -math.inf)
    result = ops.attention(queries, keys, values, causal=is_triangle, scale=scale, mask=mask)
    return [_joined_like(result, q), keys, values]


@RULES.define("RotaryEmbedding")
def _rotary_embedding(
    site: Site,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = _by_head(x, num_heads)
    width = rotary_embedding_dim or heads.shape[-1]
    if positions is not None:
        cos, sin = ops.take(cos, positions, 0), ops.take(sin, positions, 0)
    cos, sin = (table[:, None, :, : width // 2] for table in (cos, sin))
    turned = ops.rotary_embedding(heads[..., :width], cos, sin, bool(interleaved))
    if width < heads.shape[-1]:
        turned = ops.concatenate([turned, heads[..., width:]], -1)
    return _joined_like(turned, x)


@RULES.define("TensorScatter")
def _update_cache(
    site: Site, cache: Tensor, update: Tensor, starts: Tensor | None = None, axis: int = -2, mode: str = "linear"
) -> Tensor:
    require_axis(cache.shape, axis)
    require(axis % cache.ndim and update.ndim == cache.ndim, "it needs a batch axis before its axis of tokens")
    if starts is None or (starts.size == 1 and mode == "linear"):
        return ops.dynamic_update(cache, update, 0 if starts is None else starts, axis)
    places = starts.reshape(-1, 1) + ops.arange(site.graph, update.shape[axis])
    if mode == "circular":
        places %= cache.shape[axis]
    items = ops.arange(site.graph, len(cache))[:, None]
    written = ops.index_put(ops.moveaxis(cache, axis, 1), [items, places], ops.moveaxis(update, axis, 1))
    return ops.moveaxis(written, 1, axis)


@RULES.define(ATTENTION)
def _recognised_attention(
    site: Site,
    q: Tensor,
    transposed_k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    keep: Tensor | None = None,
    drop: Tensor | None = None,
    *,
    scale: float,
    fill: float,
    causal: int = 0,
    guarded: int = 0,
    safe_softmax: int = 0,
) -> Tensor:
    """At most one mask is given. `bias` is added to the scores, and the others choose between them and `fill`."""
    k = ops.transpose(transposed_k, [*range(q.ndim - 2), -1, -2])
    if drop is not None:
        keep = ops.logical_not(drop)
    mask = keep if bias is None else bias
    result = ops.attention(q, k, v, bool(causal), scale, mask=mask, fill=fill, safe_softmax=bool(safe_softmax))
    if not guarded:
        return result
    # Where a query's weights were NaN, the guard makes its result 0 @ v. That is 0, or NaN in a column of v that is not
    # finite. Only in such a column can any other query's result be NaN.
    return ops.where(result != result, ops.sum(v * 0, -2, keepdims=True), result)
