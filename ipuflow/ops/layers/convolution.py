"""Convolution over one and three axes, and transposed convolution. Each comes down to one `conv2d`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.products import FACTORS
from ipuflow.ops.arguments import whole
from ipuflow.ops.layers.sliding import Padding, Sizes, check_spatial, padding_pairs, per_axis, sliding_windows
from ipuflow.ops.layers.windows import conv2d
from ipuflow.ops.movement import check_positions, pad_axis, reshape, reshaped, select, sliced, transpose
from ipuflow.ops.operands import checked_tensor
from ipuflow.ops.operator import operator
from ipuflow.ops.products import factors
from ipuflow.ops.ufuncs import add
from ipuflow.target.windows import Window


def _check_weight(op: str, x: V, weight: V, rank: int, groups: int, is_transposed: bool) -> None:
    check_spatial(op, x, rank)
    channels = x.shape[-1 - rank]
    if weight.ndim == rank + 2:
        inputs = weight.shape[0] if is_transposed else weight.shape[1] * groups
        if channels == inputs and weight.shape[0] % groups == 0:
            return
    leading = "in channels, out channels / groups" if is_transposed else "out channels, in channels / groups"
    raise graph_error(
        f"{op} cannot apply a weight of shape {weight.shape} to {channels} channels in {groups} groups; "
        f"it needs ({leading}) and then {rank} more axes, and groups that divide the channels"
    )


def _with_bias(op: str, result: V, bias: V | None, rank: int) -> V:
    if bias is None:
        return result
    channels = result.shape[-1 - rank]
    if checked_tensor(op, bias).shape != (channels,):
        raise graph_error(f"{op} needs a bias of shape {(channels,)}, not {bias.shape}")
    return add(result, reshape(bias, (channels, *[1] * rank)))


def _convolved(x: V, weight: V, windows: Sequence[Window], groups: int, partials: str) -> V:
    """x has a batch axis, and a spatial axis for each window."""
    batch, channels = x.shape[:2]
    outputs = weight.shape[0]
    if len(windows) == 1:  # an image of one row
        row = Window(size=1, taps=1, stride=1, dilation=1, before=0, after=0)
        image = reshape(x, (batch, channels, 1, -1))
        filters = reshape(weight, (*weight.shape[:2], 1, -1))
        return reshape(_convolved(image, filters, [row, *windows], groups, partials), (batch, outputs, -1))
    if len(windows) == 3:  # each stop in depth is an image of the batch, and its taps are more channels
        depth, *plane = windows
        slabs = select(pad_axis(x, 2, depth.before, depth.after), 2, depth.positions + depth.before)
        images = reshape(transpose(slabs, (0, 2, 1, 3, 4, 5)), (batch * depth.stops, -1, *x.shape[3:]))
        result = _convolved(images, reshape(weight, (outputs, -1, *weight.shape[3:])), plane, groups, partials)
        return transpose(reshape(result, (batch, depth.stops, *result.shape[1:])), (0, 2, 1, 3, 4))
    padding = [(window.before, window.after) for window in windows]
    strides = [window.stride for window in windows]
    return conv2d(x, weight, None, strides, padding, [window.dilation for window in windows], groups, partials)


def _convolution(rank: int, axes: str) -> Callable[..., Any]:
    op = f"conv{rank}d"

    def convolve(
        x: V,
        weight: V,
        bias: V | None = None,
        stride: Sizes = 1,
        padding: Padding | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        partials: str | None = None,
    ) -> V:
        (x, weight), partials = factors(op, partials, x, weight)
        _check_weight(op, x, weight, rank, whole(op, "groups", groups, least=1), is_transposed=False)
        windows = sliding_windows(op, x, rank, weight.shape[2:], stride, padding, dilation)
        result = _convolved(reshape(x, (-1, *x.shape[-1 - rank :])), weight, windows, groups, partials)
        return _with_bias(op, reshape(result, (*x.shape[: -1 - rank], *result.shape[1:])), bias, rank)

    convolve.__name__ = op
    convolve.__doc__ = f"Cross-correlation with a weight of shape (out channels, in channels / groups, {axes})."
    return operator(FACTORS)(convolve)


def _by_phase(filters: V, axis: int, size: int, stride: int, dilation: int) -> tuple[V, Window]:
    """The taps along one axis as (phase, tap) of an ordinary convolution, and that convolution's window.

    Output `q * stride + phase` is the sum over m of `x[q - m] * w[m * stride + phase]`, where w has zeros between the
    taps if it is dilated. With stride 2 and taps (a, b, c), phase 0 has the filter (c, a), and phase 1 has (0, b).
    """
    count = filters.shape[axis]
    gap = dilation if stride == 1 else 1  # with one phase, the ordinary convolution can skip the zeros itself
    taps = ceil_div((count - 1) * dilation // gap + 1, stride)
    check_positions("a transposed convolution", stride * taps)
    offsets = np.add.outer(np.arange(stride), np.arange(taps)[::-1] * stride * gap)
    sources = np.where(offsets % dilation == 0, np.minimum(offsets // dilation, count), count)
    if sources.max() == count:
        filters = pad_axis(filters, axis, 0, 1)
    reach = (taps - 1) * gap
    return select(filters, axis, sources), Window(size, taps, stride=1, dilation=gap, before=reach, after=reach)


def _spread(x: V, weight: V, strides: list[int], dilations: list[int], groups: int, partials: str) -> V:
    """The whole of a transposed convolution, perhaps with zeros after it. No zeros are put between x's elements."""
    rank = len(strides)
    batch, channels, *sizes = x.shape
    filters = reshape(weight, (groups, channels // groups, *weight.shape[1:]))
    windows = []
    for number, settings in enumerate(zip(sizes, strides, dilations, strict=True)):
        filters, window = _by_phase(filters, 3 + 2 * number, *settings)
        windows.append(window)
    phase_axes = range(3, filters.ndim, 2)
    tap_axes = range(4, filters.ndim, 2)
    filters = transpose(filters, (0, *phase_axes, 2, 1, *tap_axes))  # so each phase has whole lines of channels
    filters = reshape(filters, (-1, channels // groups, *(window.taps for window in windows)))

    phases = _convolved(x, filters, windows, groups, partials)
    outputs = groups * weight.shape[1]
    phases = reshaped(phases, (batch, groups, *strides, weight.shape[1], *phases.shape[2:]))
    interleaved = [axis for number in range(rank) for axis in (3 + rank + number, 2 + number)]
    lengths = [window.stops * stride for window, stride in zip(windows, strides, strict=True)]
    return reshape(transpose(phases, (0, 1, 2 + rank, *interleaved)), (batch, outputs, *lengths))


def _transposed_convolution(rank: int, axes: str) -> Callable[..., Any]:
    op = f"conv_transpose{rank}d"

    def convolve(
        x: V,
        weight: V,
        bias: V | None = None,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
        partials: str | None = None,
    ) -> V:
        (x, weight), partials = factors(op, partials, x, weight)
        _check_weight(op, x, weight, rank, whole(op, "groups", groups, least=1), is_transposed=True)
        strides = per_axis(op, "stride", stride, rank)
        dilations = per_axis(op, "dilation", dilation, rank)
        extras = per_axis(op, "output_padding", output_padding, rank, least=0)
        result = _spread(reshape(x, (-1, *x.shape[-1 - rank :])), weight, strides, dilations, groups, partials)
        for axis, (before, after) in enumerate(padding_pairs(op, padding, rank), -rank):
            length = (x.shape[axis] - 1) * strides[axis] + (weight.shape[axis] - 1) * dilations[axis] + 1
            kept = range(before, length - after + extras[axis])
            if not kept:
                raise graph_error(f"{op}: its padding takes away all {length} entries of an axis; use less")
            result = pad_axis(result, axis, 0, max(0, kept.stop - result.shape[axis]))
            result = sliced(result, axis % result.ndim, kept)
        return _with_bias(op, reshape(result, (*x.shape[: -1 - rank], *result.shape[1:])), bias, rank)

    convolve.__name__ = op
    convolve.__doc__ = f"The transpose of conv{rank}d, with a weight of (in channels, out channels / groups, {axes})."
    return operator(FACTORS)(convolve)


conv1d = _convolution(1, "length")
conv3d = _convolution(3, "depth, height, width")
conv_transpose1d = _transposed_convolution(1, "length")
conv_transpose2d = _transposed_convolution(2, "height, width")
conv_transpose3d = _transposed_convolution(3, "depth, height, width")
