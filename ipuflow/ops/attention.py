"""Scaled dot-product attention."""

import math
from typing import Any

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import checked_tensor
from ipuflow.graph.mistakes import mistake
from ipuflow.graph.nodes import Shape
from ipuflow.graph.tensor import Tensor
from ipuflow.ops.definition import (
    REFERENCES,
    broadcast,
    is_number,
    node,
    operands,
    operator,
    resized,
    shuffled,
)
from ipuflow.ops.movement import reshaped
from ipuflow.ops.products import check_partials

_SCORES_AT_ONCE = 1 << 23  # in the reference
_LARGEST_SCALE = 1e30


def _attend(q: AnyArray, k: AnyArray, v: AnyArray, *mask: AnyArray, causal: bool, scale: float, **how: Any) -> AnyArray:
    queries, keys = q.shape[-2], k.shape[-2]
    step, blocks = max(1, _SCORES_AT_ONCE // (keys * math.prod(q.shape[:-2]))), []
    for first in range(0, queries, step):
        rows = np.arange(first, min(queries, first + step))
        scores = scale * (q[..., rows, :] @ k.mT)
        for each in mask:
            part = each[..., rows, :] if each.shape[-2] > 1 else each
            scores = np.where(part, scores, -np.inf) if part.dtype == bool else scores + part
        if causal:
            scores = np.where(np.arange(keys) <= rows[:, None], scores, -np.inf)
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True, initial=np.finfo(scores.dtype).min))
        blocks.append(weights @ v / np.maximum(1, weights.sum(axis=-1, keepdims=True)))
    return np.concatenate(blocks, axis=-2)


REFERENCES["attention"] = _attend


def _attention(q: AnyArray, k: AnyArray, v: AnyArray, causal: bool = False) -> AnyArray:
    return _attend(q, k, v, causal=causal, scale=q.shape[-1] ** -0.5)


@operator(_attention, trial=lambda x: (x := np.atleast_2d(x), shuffled(x), x[..., ::-1], x.size % 2 == 1))
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    scale: float | None = None,
    partials: str = "float32",
    *,
    mask: Tensor | None = None,
) -> Tensor:
    """softmax(scale * q @ k.T + mask) @ v, on (..., heads, tokens, width).

    q may have a multiple of the heads of k and v. `scale` is 1 / sqrt(width) by default. With `causal`, query i sees
    keys 0 to i. `mask` broadcasts to (..., heads, queries, keys), and is added, or is true for the keys to be seen.
    A query that sees no key gives zeros.
    """
    q, k, v = operands("attention", q, k, v)
    check_partials("attention", partials, q)
    shapes = f"attention of shapes {q.shape}, {k.shape} and {v.shape}"
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise mistake(f"{shapes}: each needs an axis of tokens and one of width")
    if q.shape[-1] != k.shape[-1]:
        raise mistake(f"{shapes}: q and k must have the same width, which is their last axis")
    if k.shape[-2] != v.shape[-2]:
        raise mistake(f"{shapes}: k and v must have the same number of tokens, which is their last axis but one")
    if scale is not None and not (is_number(scale) and abs(scale) <= _LARGEST_SCALE):
        raise mistake(f"attention needs a finite number as its scale, or None, not {scale!r:.40}")

    shared = broadcast(k.shape[:-2], v.shape[:-2])
    heads, key_heads = (math.prod(each[-1:]) for each in (q.shape[:-2], shared or ()))
    group = heads // key_heads if 1 < key_heads < heads and heads % key_heads == 0 else 1
    batch = shared and broadcast(q.shape[:-2], (*shared[:-1], key_heads * group))
    if batch is None:
        raise mistake(
            f"{shapes}: their leading axes must broadcast, but that q may have a multiple of the heads of k and v"
        )
    batch = batch or q.shape[:-2]

    inputs = [_expanded(q, (*batch, *q.shape[-2:])), k, v]
    if mask is not None:
        inputs.append(_checked_mask(mask, (*batch, q.shape[-2], k.shape[-2])))
    if group > 1:
        inputs = [_grouped(each, heads, group) for each in inputs]
    factor = q.shape[-1] ** -0.5 if scale is None else float(scale)
    shape = (*inputs[0].shape[:-1], v.shape[-1])
    result = node("attention", inputs, shape, causal=bool(causal), scale=factor, partials=partials)
    return reshaped(result, (*batch, *shape[-2:]))


def _expanded(x: Tensor, shape: Shape) -> Tensor:
    return reshaped(x, shape) if x.size == math.prod(shape) else node("broadcast_to", [x], shape)


def _checked_mask(mask: Tensor, scores: Shape) -> Tensor:
    mask = checked_tensor("attention", mask)
    if mask.dtype.kind not in "bf":
        raise mistake(f"attention's mask is bool, or floats to be added, not {mask.dtype}; use `mask != 0`")
    if broadcast(mask.shape, scores) != scores:
        raise mistake(f"attention's mask has shape {mask.shape}, which must broadcast to that of the scores, {scores}")
    return _expanded(mask, (*(mask.shape[:-1] or (1,)), scores[-1]))


def _grouped(x: Tensor, heads: int, group: int) -> Tensor:
    """With an axis for the query heads that share a head of keys, along which those are broadcast."""
    if x.ndim < 3:
        return x
    members = group if x.shape[-3] == heads else 1
    return reshaped(x, resized(x.shape, x.ndim - 3, x.shape[-3] // members, members))
