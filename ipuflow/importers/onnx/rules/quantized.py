"""Quantising and dequantising, and products of integers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import ceil_div, round_up
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.dtypes import nan_beyond
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Rules, Site, along, require_axis, sliced
from ipuflow.importers.onnx.rules.windows import convolve
from ipuflow.ir.types import resized
from ipuflow.ops.movement import pad_axis
from ipuflow.target.dtypes import FLOAT8S
from ipuflow.target.layout import LINE

RULES = Rules()

_EXACT_SUM = 2**24  # FP32 holds every whole number up to this
_LARGEST_BYTE = 255  # in magnitude, after its zero point has been taken away
_EXACT_TERMS = _EXACT_SUM // _LARGEST_BYTE**2


def _spread(values: Tensor, shape: Sequence[int], axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, so that they broadcast: one in all, one for each entry of an axis, or one for a block."""
    if values.size == 1:
        return values.reshape(())
    require_axis(shape, axis)
    axis %= len(shape)
    if not block_size:
        require(values.shape == (shape[axis],), f"it needs a scale and a zero point for each entry of axis {axis}")
        return values.reshape(along(axis, len(shape)))
    blocks = resized(tuple(shape), axis, ceil_div(shape[axis], block_size))
    require(values.shape == blocks, f"it needs scales and zero points of shape {blocks}")
    return ops.take(values, np.arange(shape[axis]) // block_size, axis)


def _quantized(site: Site, steps: Tensor, zero_point: Tensor | None) -> Tensor:
    """The nearest whole number of steps from the zero point. The cast saturates."""
    whole = ops.rint(steps)
    return (whole if zero_point is None else whole + zero_point).astype(site.own_dtype)


@RULES.define("QuantizeLinear", parameters=[1, 2], in_float32=True)
def _quantize(
    site: Site,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    saturate: int = 1,
    output_dtype: int = 0,
    precision: int = 0,
) -> Tensor:
    steps = x.astype("float32") / _spread(scale, x.shape, axis, block_size)
    if site.own_dtype.name in FLOAT8S:  # whose zero point is 0
        return steps if saturate else nan_beyond(steps, site.own_dtype.name)
    return _quantized(site, steps, None if zero_point is None else _spread(zero_point, x.shape, axis, block_size))


@RULES.define("DequantizeLinear", parameters=[1, 2], in_float32=True)
def _dequantize(
    site: Site,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = x if zero_point is None else x - _spread(zero_point, x.shape, axis, block_size)
    return steps.astype("float32") * _spread(scale, x.shape, axis, block_size)


@RULES.define("DynamicQuantizeLinear")
def _quantize_dynamically(site: Site, x: Tensor) -> list[Tensor]:
    least = ops.minimum(ops.min(x), 0)
    span = ops.maximum(ops.max(x), 0) - least
    scale = ops.where(span == 0, 1, span / _LARGEST_BYTE)
    zero_point = ops.rint(ops.clip(-least / scale, 0, _LARGEST_BYTE))
    return [_quantized(site, x / scale, zero_point), scale, zero_point]


def _for_rows(values: Tensor) -> Tensor:
    """Of the left operand of a product: one value, a vector with one for each row, or a column."""
    return values[:, None] if values.ndim == 1 and values.size > 1 else _for_columns(values)


def _for_columns(values: Tensor) -> Tensor:
    return values.reshape(()) if values.size == 1 else values


def _centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    return x if zero_point is None else x - zero_point


def _integer_matmul(a: Tensor, b: Tensor) -> Tensor:
    """FP16 holds the factors exactly, and FP32 the sums of a few hundred products. Those are added as integers."""
    a = (a if a.ndim > 1 else a[None]).astype("float16")
    b = (b if b.ndim > 1 else b[:, None]).astype("float16")
    inner = a.shape[-1]
    parts = ceil_div(inner, _EXACT_TERMS // LINE * LINE)
    if parts == 1:
        return ops.matmul(a, b, dtype="float32").astype("int32")
    depth = round_up(ceil_div(inner, parts), LINE)
    a = pad_axis(a, a.ndim - 1, 0, parts * depth - inner).reshape(*a.shape[:-1], parts, depth)
    b = pad_axis(b, b.ndim - 2, 0, parts * depth - inner).reshape(*b.shape[:-2], parts, depth, b.shape[-1])
    return ops.sum(ops.matmul(ops.moveaxis(a, -2, -3), b, dtype="float32").astype("int32"), axis=-3)


@RULES.define("MatMulInteger", parameters=[2, 3])
def _matmul_integer(
    site: Site, a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    a = _centred(a, None if a_zero_point is None else _for_rows(a_zero_point))
    return _integer_matmul(a, _centred(b, None if b_zero_point is None else _for_columns(b_zero_point)))


@RULES.define("QLinearMatMul", parameters=[1, 2, 4, 5, 6, 7], in_float32=True)
def _matmul_quantized(
    site: Site,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    require(a.dtype.kind == b.dtype.kind == "i" and site.own_dtype.kind in "iu", "only integers are supported")
    require(y_scale.size == y_zero_point.size == 1, "its result must have one scale and one zero point")
    sums = _matmul_integer(site, a, b, a_zero_point, b_zero_point).astype("float32")
    scale = _for_rows(a_scale) * _for_columns(b_scale) / y_scale.reshape(())
    return _quantized(site, sums * scale, y_zero_point.reshape(()))


def _integer_convolution(site: Site, x: Tensor, weight: Tensor, attributes: dict[str, Any], largest: int) -> Tensor:
    """Each group is cut into groups of so few channels that their FP32 sums are exact. `largest` bounds x."""
    outputs, channels, *taps = weight.shape
    most = _EXACT_SUM // (largest * _LARGEST_BYTE * math.prod(taps))
    if not most:  # even one channel has too many taps, so x is taken in two parts
        require(largest == _LARGEST_BYTE, "its window is too large for exact sums")
        high, low = (_integer_convolution(site, part, weight, attributes, 16) for part in (x >> 4, x & 15))
        return high * 16 + low

    groups = attributes.get("group", 1)
    require(x.shape[1] == groups * channels and not outputs % groups, "its channels do not suit its groups")
    width = channels if channels <= most else most // LINE * LINE or most
    parts = ceil_div(channels, width)
    missing = parts * width - channels
    batch, _, *image = x.shape
    x = pad_axis(x.astype("float32").reshape(batch, groups, channels, *image), 2, 0, missing)
    weight = pad_axis(weight.astype("float32"), 1, 0, missing).reshape(groups, -1, parts, width, *taps)
    weight = ops.moveaxis(weight, 2, 1).reshape(-1, width, *taps)
    sums = convolve(site, x.reshape(batch, -1, *image), weight, **attributes | {"group": groups * parts})
    by_part = sums.astype("int32").reshape(batch, groups, parts, -1, *sums.shape[2:])
    return (ops.sum(by_part, axis=2) if parts > 1 else sliced(by_part, 2, slice(1))).reshape(site.shape)


@RULES.define("ConvInteger", parameters=[2, 3])
def _convolve_integer(
    site: Site,
    x: Tensor,
    weight: Tensor,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    require(x_zero_point is None or x_zero_point.size == 1, "its input must have one zero point")
    x = _centred(x, None if x_zero_point is None else x_zero_point.reshape(()))
    weight = _centred(weight, None if weight_zero_point is None else _spread(weight_zero_point, weight.shape, 0))
    return _integer_convolution(site, x, weight, attributes, _LARGEST_BYTE)


@RULES.define("QLinearConv", parameters=[1, 2, 4, 5, 6, 7])
def _convolve_quantized(
    site: Site,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    require(x_scale.size == y_scale.size == y_zero_point.size == 1, "its input and its result must each have one scale")
    sums = _convolve_integer(site, x, weight, x_zero_point, weight_zero_point, **attributes)
    if bias is not None:
        sums = sums + _spread(bias, site.shape, 1)
    scale = x_scale.reshape(()) * _spread(weight_scale, site.shape, 1) / y_scale.reshape(())
    return _quantized(site, sums.astype("float32") * scale, y_zero_point.reshape(()))
