"""Convolution and pooling, on (batch, channels, height, width)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ipuflow.ir.builder import V, Value
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives.products import FACTORS
from ipuflow.ir.primitives.reductions import MAX
from ipuflow.ir.primitives.windows import CONV2D, MAX_POOL, MEAN_POOL, Conv2d, Pooling, settings_of
from ipuflow.ops import reductions
from ipuflow.ops.arguments import whole
from ipuflow.ops.creation import iota
from ipuflow.ops.layers.sliding import Padding, Sizes, sliding_windows
from ipuflow.ops.movement import reshape
from ipuflow.ops.operands import checked_tensor, converted, emit, operands
from ipuflow.ops.operator import operator
from ipuflow.ops.products import checked_exponent, factors
from ipuflow.ops.ufuncs import add, divide, maximum, minimum, multiply, subtract
from ipuflow.target.dtypes import DTYPES, widened_dtype
from ipuflow.target.windows import Window

_MOST_TAPS = 256  # of a window that is pooled in one step


@operator(FACTORS)
def conv2d(
    x: V,
    weight: V,
    bias: V | None = None,
    stride: Sizes = 1,
    padding: Padding | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    partials: str | None = None,
    *,
    exponent: int = 0,
) -> V:
    """Cross-correlation with a weight of shape (out channels, in channels / groups, height, width).

    `partials`, `exponent` and FP8 operands are as in `matmul`. The bias is added after the exponent has been applied.
    """
    (x, weight), partials = factors("conv2d", partials, x, weight)
    if weight.ndim != 4:
        raise graph_error(
            f"conv2d needs a weight of (out channels, in channels, height, width), not shape {weight.shape}"
        )
    if bias is not None and checked_tensor("conv2d", bias).shape != weight.shape[:1]:
        raise graph_error(f"conv2d needs a bias of shape {weight.shape[:1]}, not {bias.shape}")
    windows = sliding_windows("conv2d", x, 2, weight.shape[2:], stride, padding, dilation)
    groups = whole("conv2d", "groups", groups, least=1)
    options = Conv2d(*settings_of(windows), partials, groups, checked_exponent("conv2d", exponent))
    result = emit(CONV2D, [reshape(x, (-1, *x.shape[-3:])), weight], options)
    if bias is not None:
        result = add(result, reshape(bias, (-1, 1, 1)))
    return reshape(result, (*x.shape[:-3], *result.shape[1:]))


def _pool_windows(op: str, x: Value, *settings: Any) -> list[Window]:
    windows = sliding_windows(op, x, 2, *settings)
    if any(2 * max(window.before, window.after) > window.taps for window in windows):
        raise graph_error(f"{op} can be padded by at most half of its kernel_size; use less padding")
    return windows


def _pooled(primitive: Primitive, x: V, windows: Sequence[Window]) -> V:
    """A large window is pooled across and then down, so that no tile needs all of it at once."""
    down, across = windows
    if down.taps * across.taps > _MOST_TAPS and min(down.taps, across.taps) > 1:
        wide = converted(x, "float32") if primitive is MEAN_POOL else x
        rows = _pooled(primitive, wide, [Window(down.size, 1, 1, 1, 0, 0), across])
        return converted(_pooled(primitive, rows, [down, Window(across.stops, 1, 1, 1, 0, 0)]), x.dtype.name)
    options = Pooling(*settings_of(windows), taps=(down.taps, across.taps))
    result = emit(primitive, [reshape(x, (-1, *x.shape[-3:]))], options)
    return reshape(result, (*x.shape[:-2], down.stops, across.stops))


def _is_global(windows: Sequence[Window]) -> bool:
    """Whether the one window is the whole image. A reduction shares that among more tiles."""
    return all(np.array_equal(window.positions, [range(window.size)]) for window in windows)


@operator()
def max_pool2d(
    x: V,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> V:
    """The greatest element of each window."""
    x = checked_tensor("max_pool2d", x)
    windows = _pool_windows("max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode)
    for window in windows:
        positions = window.positions
        if not ((positions >= 0) & (positions < window.size)).any(axis=1).all():
            raise graph_error("max_pool2d has a window that holds only padding; use less padding or dilation")
    dtype = x.dtype.name
    x = converted(x, "float16" if DTYPES[dtype].bits == 8 else widened_dtype(dtype))  # which is exact
    pooled = reductions.first_extreme(MAX, x, (-2, -1)) if _is_global(windows) else _pooled(MAX_POOL, x, windows)
    return converted(pooled, dtype)


@operator()
def avg_pool2d(
    x: V,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> V:
    """The average of each window."""
    (x,) = operands("avg_pool2d", x)
    down, across = windows = _pool_windows("avg_pool2d", x, kernel_size, stride, padding, 1, ceil_mode)
    if _is_global(windows):
        return reductions.mean(x, (-2, -1), keepdims=True)

    def counted(window: Window) -> tuple[int, int]:
        """The first position that counts, and the one after the last."""
        return (-window.before, window.size + window.after) if count_include_pad else (0, window.size)

    if all(counted(own)[0] <= own.positions.min() and own.positions.max() < counted(own)[1] for own in windows):
        return _pooled(MEAN_POOL, x, windows)

    def taps_counted(window: Window, axis: int) -> V:
        start, stop = counted(window)
        first = subtract(multiply(iota(x.builder, window.stops, axis), window.stride), window.before)
        return subtract(minimum(add(first, window.taps), stop), maximum(first, start))

    totals = multiply(_pooled(MEAN_POOL, converted(x, "float32"), windows), down.taps * across.taps)
    return converted(divide(totals, multiply(taps_counted(down, -2), taps_counted(across, -1))), x.dtype.name)
