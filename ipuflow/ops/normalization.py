"""Softmax, the norms and rotary embedding. Each works in FP32 and rounds once."""

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives.composites import LAYER_NORM, LOG_SOFTMAX, RMS_NORM, SOFTMAX, Norm, Softmax
from ipuflow.ir.types import Shape, broadcast
from ipuflow.ops.arguments import axis_of, is_number
from ipuflow.ops.creation import iota
from ipuflow.ops.elementwise import where
from ipuflow.ops.movement import check_positions, select
from ipuflow.ops.operands import checked_tensor, converted, emit, operands
from ipuflow.ops.operator import operator
from ipuflow.ops.ufuncs import add, bitwise_and, equal, less, multiply, negative


@operator()
def softmax(x: V, axis: int = -1) -> V:
    """exp(x), scaled to add up to 1 along an axis."""
    (x,) = operands("softmax", x)
    return emit(SOFTMAX, [x], Softmax(axis_of("softmax", x.shape, axis)))


@operator()
def log_softmax(x: V, axis: int = -1) -> V:
    """The logarithm of softmax."""
    (x,) = operands("log_softmax", x)
    return emit(LOG_SOFTMAX, [x], Softmax(axis_of("log_softmax", x.shape, axis)))


def _rank_without_leading_ones(shape: Shape) -> int:
    return next((len(shape) - axis for axis, size in enumerate(shape) if size > 1), 0)


def _norm(primitive: Primitive, x: V, weight: V | None, bias: V | None, eps: float) -> V:
    """Over the last axis, or as many as the weight has."""
    op = primitive.name
    (x,) = operands(op, x)
    scales = [checked_tensor(op, scale) for scale in (weight, bias) if scale is not None]
    shapes = [scale.shape for scale in scales]
    if not x.shape or broadcast(x.shape, *shapes) != x.shape:
        raise graph_error(f"{op} of shape {x.shape} needs weights with the shape of its last axes, not {shapes}")
    if not is_number(eps):
        raise graph_error(f"{op} needs a number as eps, not {eps!r:.40}")
    count = max([1, *map(_rank_without_leading_ones, shapes)])
    axes = tuple(range(x.ndim - count, x.ndim))
    return emit(primitive, [x, *scales], Norm(axes, float(eps), weight is not None, bias is not None))


@operator()
def layer_norm(x: V, weight: V | None = None, bias: V | None = None, eps: float = 1e-5) -> V:
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the last axis, or over as many as the weight has."""
    return _norm(LAYER_NORM, x, weight, bias, eps)


@operator()
def rms_norm(x: V, weight: V | None = None, eps: float = 1e-6) -> V:
    """x / sqrt(mean(x * x) + eps) * weight, over the last axis, or over as many as the weight has."""
    return _norm(RMS_NORM, x, weight, None, eps)


@operator()
def rotary_embedding(x: V, cos: V, sin: V, interleaved: bool = False) -> V:
    """Turns pairs along the last axis: i and i + width / 2, or neighbours if `interleaved`. `cos` and `sin` broadcast
    against x, with one entry for each pair or for each element. The result has x's dtype."""
    (x,) = operands("rotary_embedding", x)
    width = x.shape[-1] if x.shape else 1
    if width % 2:
        raise graph_error(f"rotary_embedding needs a last axis of even size, and the shape is {x.shape}")
    check_positions("rotary_embedding", width)
    half = width // 2
    place = np.arange(width)
    position = iota(x.builder, width)
    if interleaved:
        partner, pair = place ^ 1, place // 2
        is_first = equal(bitwise_and(position, 1), 0)
    else:
        partner, pair = np.roll(place, half), place % half
        is_first = less(position, half)

    turned = multiply(converted(select(x, x.ndim - 1, partner), "float32"), _for_each_element(sin, pair))
    kept = multiply(converted(x, "float32"), _for_each_element(cos, pair))
    return converted(add(kept, where(is_first, negative(turned), turned)), x.dtype.name)


def _for_each_element(table: V, pair: Ints) -> V:
    """`pair` is the number of each element's pair."""
    table = checked_tensor("rotary_embedding", table)
    has_one_for_each_pair = table.shape[-1:] == (len(pair) // 2,)
    return select(table, table.ndim - 1, pair) if has_one_for_each_pair else table
