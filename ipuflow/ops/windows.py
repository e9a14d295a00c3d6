"""Convolution and pooling, on (batch, channels, height, width)."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ipuflow.ir.builder import V, Value
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.composites import CONV2D, Conv2d, Window
from ipuflow.ops import reductions
from ipuflow.ops.arguments import are_several, whole
from ipuflow.ops.creation import iota
from ipuflow.ops.movement import check_positions, pad, reshape, select
from ipuflow.ops.operands import checked_tensor, converted, emit, operands
from ipuflow.ops.operator import operator
from ipuflow.ops.products import check_partials
from ipuflow.ops.ufuncs import add, divide, maximum, minimum, multiply, subtract

Pair: TypeAlias = int | Sequence[int]


def _pair(op: str, name: str, value: Any, least: int) -> list[int]:
    values = value if are_several(value) else [value, value]
    if len(values) != 2:
        raise graph_error(f"{op} needs one number or two as {name}, not {value!r}")
    return [whole(op, name, number, least) for number in values]


def _windows(op: str, x: Value, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> list[Window]:
    """Down and across."""
    if x.ndim not in (3, 4):
        raise graph_error(f"{op} needs (batch, channels, height, width), or no batch axis, not shape {x.shape}")
    taps = _pair(op, "kernel_size", kernel, 1)
    dilations = _pair(op, "dilation", dilation, 1)
    strides = _pair(op, "stride", kernel if stride is None else stride, 1)
    padding = list(padding) if are_several(padding) else padding
    if padding == "same":
        if strides != [1, 1]:
            raise graph_error(f'{op} takes padding="same" only with stride 1; give the padding as numbers')
        totals = [gap * (count - 1) for count, gap in zip(taps, dilations, strict=True)]
        widths = [(total // 2, total - total // 2) for total in totals]
    else:
        widths = [(width, width) for width in _pair(op, "padding", 0 if padding == "valid" else padding, 0)]
    windows = [
        Window(x.shape[axis], taps[axis], strides[axis], dilations[axis], *widths[axis], bool(ceil_mode))
        for axis in (-2, -1)
    ]
    if min(window.stops for window in windows) < 1:
        raise graph_error(f"{op}: a window of {tuple(taps)} does not fit in {x.shape[-2:]}; make it smaller, or pad")
    check_positions(op, max(window.stops * window.taps for window in windows))
    return windows


def patches(x: V, windows: Sequence[Window]) -> V:
    """A view of shape (..., rows, row taps, columns, column taps), with zeros as padding."""
    widths = [(window.before, max(0, int(window.positions.max()) + 1 - window.size)) for window in windows]
    x = pad(x, [(0, 0)] * (x.ndim - 2) + widths)
    rows, columns = (window.positions + window.before for window in windows)
    return select(select(x, x.ndim - 1, columns), x.ndim - 2, rows)


@operator()
def conv2d(
    x: V,
    weight: V,
    bias: V | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
    partials: str = "float32",
) -> V:
    """Cross-correlation with a weight of shape (out channels, in channels / groups, height, width)."""
    x, weight = operands("conv2d", x, weight)
    check_partials("conv2d", partials)
    if weight.ndim != 4:
        raise graph_error(
            f"conv2d needs a weight of (out channels, in channels, height, width), not shape {weight.shape}"
        )
    if bias is not None and checked_tensor("conv2d", bias).shape != weight.shape[:1]:
        raise graph_error(f"conv2d needs a bias of shape {weight.shape[:1]}, not {bias.shape}")
    windows = _windows("conv2d", x, weight.shape[2:], stride, padding, dilation, ceil_mode=False)
    options = Conv2d(
        strides=tuple(window.stride for window in windows),
        dilations=tuple(window.dilation for window in windows),
        padding=tuple((window.before, window.after) for window in windows),
        groups=whole("conv2d", "groups", groups, least=1),
        partials=partials,
    )
    result = emit(CONV2D, [reshape(x, (-1, *x.shape[-3:])), weight], options)
    if bias is not None:
        result = add(result, reshape(bias, (-1, 1, 1)))
    return reshape(result, (*x.shape[:-3], *result.shape[1:]))


def _pool_windows(op: str, x: Value, *settings: Any) -> list[Window]:
    windows = _windows(op, x, *settings)
    if any(2 * window.before > window.taps for window in windows):
        raise graph_error(f"{op} can be padded by at most half of its kernel_size; use less padding")
    return windows


@operator()
def max_pool2d(
    x: V, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0, dilation: Pair = 1, ceil_mode: bool = False
) -> V:
    """The greatest element of each window."""
    x = checked_tensor("max_pool2d", x)
    down, across = _pool_windows("max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode)
    for axis, window in ((x.ndim - 1, across), (x.ndim - 2, down)):
        positions = window.positions
        inside = (positions >= 0) & (positions < window.size)
        if not inside.any(axis=1).all():
            raise graph_error("max_pool2d has a window that holds only padding; use less padding or dilation")
        # A tap in the padding looks again at the last one that is not.
        last_inside = np.where(inside, positions, 0).max(axis=1, keepdims=True)
        x = select(x, axis, np.where(inside, positions, last_inside))
    return reductions.max(x, (-3, -1))


@operator()
def avg_pool2d(
    x: V,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> V:
    """The average of each window."""
    (x,) = operands("avg_pool2d", x)
    down, across = _pool_windows("avg_pool2d", x, kernel_size, stride, padding, 1, ceil_mode)

    def taps_counted(window: Window, axis: int) -> V:
        margin = window.before if count_include_pad else 0
        first = subtract(multiply(iota(x.builder, window.stops, axis), window.stride), window.before)
        return subtract(minimum(add(first, window.taps), window.size + margin), maximum(first, -margin))

    totals = reductions.sum(converted(patches(x, [down, across]), "float32"), (-3, -1), keepdims=True)
    averages = divide(totals, multiply(taps_counted(down, -4), taps_counted(across, -2)))
    return reshape(converted(averages, x.dtype.name), (*x.shape[:-2], down.stops, across.stops))
