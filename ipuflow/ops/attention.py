"""Scaled dot-product attention."""

import math

from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.elementwise import BROADCAST_TO, BroadcastTo
from ipuflow.ir.primitives.products import ATTENTION, FACTORS, Attention
from ipuflow.ir.types import Shape, broadcast, resized
from ipuflow.ops import reductions
from ipuflow.ops.arguments import is_number
from ipuflow.ops.creation import iota
from ipuflow.ops.elementwise import where
from ipuflow.ops.layers.training import dropout
from ipuflow.ops.movement import reshaped
from ipuflow.ops.normalization import softmax
from ipuflow.ops.operands import checked_tensor, converted, emit
from ipuflow.ops.operator import operator
from ipuflow.ops.products import factors, is_float8, matmul, without_float8
from ipuflow.ops.ufuncs import add, equal, less_equal, multiply
from ipuflow.target.scores import suits_half_scores

_LARGEST_SCALE = 1e30
_LARGEST_FLOAT32 = 3.4028235e38


@operator(FACTORS)
def attention(
    q: V,
    k: V,
    v: V,
    causal: bool = False,
    scale: float | None = None,
    partials: str | None = None,
    *,
    mask: V | None = None,
    fill: float = -math.inf,
    safe_softmax: bool = True,
    dropout_p: float = 0.0,
) -> V:
    """softmax(scale * q @ k.T + mask) @ v, on (..., heads, tokens, width).

    q may have a multiple of the heads of k and v. `scale` is 1 / sqrt(width) by default. With `causal`, query i sees
    keys 0 to i. `mask` broadcasts to (..., heads, queries, keys), and is added, or is true for the keys to be seen.
    The scores of the others become `fill`. A query whose scores are all -inf gives zeros, or NaN without
    `safe_softmax`. `partials` is as in `matmul`. If q and k are FP8 they are multiplied as that. If v is FP8, the
    softmax's weights are rounded to FP8 too. Either gives a float16 result, and float16 partials by default.
    With `dropout_p`, the softmax's weights go through `dropout`. They are then stored, which is slower.
    """
    q, k, v = (checked_tensor("attention", x) for x in (q, k, v))
    if scale is not None and not (is_number(scale) and abs(scale) <= _LARGEST_SCALE):
        raise graph_error(f"attention needs a finite number as its scale, or None, not {scale!r:.40}")
    if not is_number(fill) or _LARGEST_FLOAT32 < abs(fill) < math.inf:
        raise graph_error(f"attention needs a number that float32 can hold as its fill, not {fill!r:.40}")
    batch, group = _batch_and_group(q.shape, k.shape, v.shape)

    factor = q.shape[-1] ** -0.5 if scale is None else float(scale)
    mask_dtype = None if mask is None else checked_tensor("attention", mask).node.dtype
    (q, k, v), partials = _factors(q, k, v, partials, suits_half_scores(factor, fill, mask_dtype))

    inputs = [_expanded(q, (*batch, *q.shape[-2:])), k, v]
    if mask is not None:
        inputs.append(_checked_mask(without_float8(mask), (*batch, q.shape[-2], k.shape[-2])))
    if group > 1:
        inputs = [_grouped(x, q.shape[-3], group) for x in inputs]
    options = Attention(factor, bool(causal), partials, float(fill), bool(safe_softmax), is_float8(v))
    result = _with_dropout(options, dropout_p, *inputs) if dropout_p else emit(ATTENTION, inputs, options)
    return reshaped(result, (*batch, *result.shape[-2:]))


def _with_dropout(options: Attention, p: float, q: V, k: V, v: V, mask: V | None = None) -> V:
    q, k, v = map(without_float8, (q, k, v))
    weights = dropout(converted(attention_weights(options, q, k, mask), v.node.dtype), p)
    return matmul(weights, v, partials=options.partials)


def attention_weights(options: Attention, q: V, k: V, mask: V | None) -> V:
    """The softmax's weights in float32, which the fused operator never stores."""
    products = matmul(q, k, transpose_b=True, partials=options.partials, dtype=options.partials)
    scores = multiply(converted(products, "float32"), options.scale)
    if mask is not None:
        scores = where(mask, scores, options.fill) if mask.dtype == bool else add(scores, mask)
    if options.causal:
        queries, keys = (iota(q.builder, scores.shape[axis], axis) for axis in (-2, -1))
        scores = where(less_equal(keys, queries), scores, -math.inf)
    if mask is None or not options.safe_softmax:
        return softmax(scores)
    sees_nothing = equal(reductions.max(scores, -1, keepdims=True), -math.inf)
    return where(sees_nothing, 0, softmax(where(sees_nothing, 0, scores)))


def _factors(q: V, k: V, v: V, partials: str | None, may_have_half_scores: bool) -> tuple[list[V], str]:
    """Each of its two products may be of FP8, if the scores between them are FP16. Otherwise FP8 is widened."""
    are_narrow = all(is_float8(x) or x.node.dtype == "float16" for x in (q, k, v))
    has_float8_product = is_float8(v) or (is_float8(q) and is_float8(k))
    if are_narrow and has_float8_product and may_have_half_scores and partials in (None, "float16"):
        q.builder.require_readable("attention", v)
        (q, k), partials = factors("attention", "float16", q, k)
        return [q, k, v], partials
    return factors("attention", partials, *map(without_float8, (q, k, v)))


def _batch_and_group(q: Shape, k: Shape, v: Shape) -> tuple[Shape, int]:
    """The leading axes of the result, and how many heads of queries share each head of keys."""
    shapes = f"attention of shapes {q}, {k} and {v}"
    if min(len(q), len(k), len(v)) < 2:
        raise graph_error(f"{shapes}: each needs an axis of tokens and one of width")
    shared = broadcast(k[:-2], v[:-2])
    if shared == ():
        return q[:-2], 1
    if shared is not None:
        heads = q[-3] if len(q) > 2 else 1
        key_heads = shared[-1]
        group = heads // key_heads if 1 < key_heads < heads and heads % key_heads == 0 else 1
        if batch := broadcast(q[:-2], (*shared[:-1], key_heads * group)):
            return batch, group
    raise graph_error(
        f"{shapes}: their leading axes must broadcast, but that q may have a multiple of the heads of k and v"
    )


def _expanded(x: V, shape: Shape) -> V:
    return reshaped(x, shape) if x.size == math.prod(shape) else emit(BROADCAST_TO, [x], BroadcastTo(shape))


def _checked_mask(mask: V, scores: Shape) -> V:
    mask = checked_tensor("attention", mask)
    if mask.dtype.kind not in "bf":
        raise graph_error(f"attention's mask is bool, or floats to be added, not {mask.dtype}; use `mask != 0`")
    if broadcast(mask.shape, scores) != scores:
        raise graph_error(
            f"attention's mask has shape {mask.shape}, which must broadcast to that of the scores, {scores}"
        )
    return _expanded(mask, (*(mask.shape[:-1] or (1,)), scores[-1]))


def _grouped(x: V, heads: int, group: int) -> V:
    """With an axis for the query heads that share a head of keys, along which those are broadcast."""
    if x.ndim < 3:
        return x
    members = group if x.shape[-3] == heads else 1
    return reshaped(x, resized(x.shape, x.ndim - 3, x.shape[-3] // members, members))
