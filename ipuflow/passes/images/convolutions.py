"""Writing `conv2d` as the operation that suits its shape. All of them have their lines along the channels."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import ceil_div
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.views import CONCATENATE
from ipuflow.ir.primitives.windows import (
    CONVOLVE,
    DEPTHWISE,
    MAX_POOL,
    Conv2d,
    Convolution,
    Pooling,
    Sliding,
    settings_of,
)
from ipuflow.ops.movement import pad_axis, reshaped, select, sliced
from ipuflow.ops.operands import emit
from ipuflow.ops.products import is_float8
from ipuflow.passes.images.bands import FEW_CHANNELS
from ipuflow.passes.images.host_views import is_zeros
from ipuflow.target.layout import LINE
from ipuflow.target.windows import Window

_UNPADDED = ((0, 0), (0, 0))
_LARGEST_SPAN = 1024  # pixels between a dilated window's corners
_MOST_MULTIPLIED = 4  # filters for each channel, that are quicker on the vector unit than as groups of one
_SQUARE_CYCLES = 4  # of the matrix unit, for a pixel
_PICKING_CYCLES = 5  # to gather an element on the chip
_MOST_ROW_TAPS = 64  # if their lines are half empty


def decompose_conv2d(options: Conv2d, x: Tensor, weight: Tensor) -> Tensor:
    options, x = _with_padding_absorbed(options, x)
    options, x = _with_far_taps_gathered(options, x, weight.shape[2:])
    outputs, inputs, *taps = weight.shape
    groups = options.groups
    sliding = Convolution(options.strides, options.dilations, options.padding, options.partials, options.exponent)
    # Zeros among the filters would carry a NaN or an infinity to results that do not read it. With FP16 partial sums
    # those are an error anyway.
    may_add_zeros = options.partials == "float16"
    is_depthwise = inputs == 1 and (outputs == groups or (groups > 1 and outputs <= _MOST_MULTIPLIED * groups))
    if is_depthwise and (outputs <= FEW_CHANNELS or not may_add_zeros) and not is_float8(x):
        if outputs > groups:
            x = select(x, 1, np.arange(groups).repeat(outputs // groups))
        filters = weight.reshape(1, outputs, *taps)
        return emit(DEPTHWISE, [x, filters], Sliding(options.strides, options.dilations, options.padding))
    if groups > 1 and may_add_zeros:
        return _convolve_joined_groups(sliding, x, weight, groups)
    if groups == 1 and _gains_from_blocks(sliding, inputs, taps, may_add_zeros):
        return decompose_conv2d(*_with_blocks_as_channels(options, x, weight))
    if groups == 1 and _gains_from_rows(x, weight):
        return decompose_conv2d(*_with_rows_as_channels(options, x, weight))
    if groups > 1 or taps != [1, 1] or options.padding != _UNPADDED:
        return _convolve(sliding, x, weight, groups)

    if options.strides != (1, 1):  # only the pixels that are read should cross the fabric
        x = emit(MAX_POOL, [x], Pooling(options.strides))
    matrix = weight.reshape(outputs, inputs)
    rows = x.transpose(0, 2, 3, 1)
    pixels = ops.matmul(rows, matrix, transpose_b=True, partials=options.partials, exponent=options.exponent)
    return pixels.transpose(0, 3, 1, 2)


def _with_padding_absorbed(options: Conv2d, x: Tensor) -> tuple[Conv2d, Tensor]:
    """Zeros that were put round the images, as models from TensorFlow do, need not be stored."""
    while x.node.primitive is CONCATENATE and (axis := x.node.options.axis) >= 2:
        parts = [x.builder.value(index) for index in x.node.inputs]
        places = [place for place, part in enumerate(parts) if not is_zeros(part.node)]
        if len(places) != 1:
            break
        (place,) = places
        before, after = (sum(part.shape[axis] for part in side) for side in (parts[:place], parts[place + 1 :]))
        padding = list(options.padding)
        padding[axis - 2] = padding[axis - 2][0] + before, padding[axis - 2][1] + after
        options = replace(options, padding=tuple(padding))
        x = parts[place]
    return options, x


def _with_far_taps_gathered(options: Conv2d, x: Tensor, taps: Sequence[int]) -> tuple[Conv2d, Tensor]:
    """A widely dilated window's halo would dwarf its box. Then the rows that it reads are stored side by side instead.

    If that is not enough, so are the columns.
    """
    windows = options.windows(x.shape[2:], taps)
    for place, window in enumerate(windows):
        if window.dilation > 1 and windows[0].span * windows[1].span > _LARGEST_SPAN:
            x = _taps_along(x, 2 + place, window)
            x = x.reshape(*x.shape[: 2 + place], -1, *x.shape[4 + place :])
            windows[place] = Window(x.shape[2 + place], window.taps, window.taps, dilation=1, before=0, after=0)
    return _with_windows(options, windows), x


def _taps_along(x: Tensor, axis: int, window: Window) -> Tensor:
    """With two axes in place of one: the window's stops, and its taps."""
    return select(pad_axis(x, axis, window.before, window.after), axis, window.positions + window.before)


def _with_windows(options: Conv2d, windows: Sequence[Window]) -> Conv2d:
    return Conv2d(*settings_of(windows), options.partials, options.groups, options.exponent)


def _convolve(options: Convolution, x: Tensor, weight: Tensor, groups: int) -> Tensor:
    batch, _, *image = x.shape
    outputs, inputs, *taps = weight.shape
    images = x.reshape(batch, groups, -1, *image).transpose(1, 0, 3, 4, 2)
    filters = weight.reshape(groups, -1, inputs, *taps).transpose(0, 3, 4, 1, 2)
    if options.run:
        filters = filters.transpose(0, 2, 3, 1, 4).reshape(groups, 1, taps[1], outputs, -1)
    result = emit(CONVOLVE, [images, filters], options)
    return result.transpose(1, 0, 4, 2, 3).reshape(batch, outputs, *result.shape[2:4])


def _convolve_joined_groups(options: Convolution, x: Tensor, weight: Tensor, groups: int) -> Tensor:
    """Narrow groups are joined until they fill whole lines. A depthwise filter becomes the diagonal of a square."""
    outputs, inputs, *taps = weight.shape
    width = outputs // groups
    joined = min(groups, LINE // math.gcd(LINE, inputs, width))
    if joined == 1:
        return _convolve(options, x, weight, groups)

    count = ceil_div(groups, joined)
    weight = pad_axis(weight, 0, 0, count * joined * width - outputs)
    # Each group takes its own weights, and the zeros after the last group's in place of the others'.
    channels = np.arange(joined * inputs)
    positions = np.where(np.arange(joined)[:, None] == channels // inputs, channels, len(channels))
    side_by_side = weight.reshape(count, joined, width, inputs, -1).transpose(0, 2, 1, 3, 4)
    padded = pad_axis(side_by_side.reshape(count, width, len(channels), -1), 2, 0, 1)
    weight = select(padded, 2, positions).transpose(0, 2, 1, 3, 4).reshape(-1, len(channels), *taps)
    if joined * inputs == joined * width == LINE:  # so the channels stay one axis, as the layers around have them
        return _convolve(replace(options, run=LINE), x, weight[:outputs], groups=1)
    x = pad_axis(x, 1, 0, (count * joined - groups) * inputs)
    return _convolve(options, x, weight, count)[:, :outputs]


def _block_taps(window: Window) -> tuple[int, int]:
    """If each `stride` pixels are one block: the taps that are added in front of a window, and its taps in blocks."""
    added = -window.before % window.stride
    return added, ceil_div(added + window.taps, window.stride)


def _gains_from_blocks(options: Convolution, channels: int, taps: list[int], may_add_zeros: bool) -> bool:
    """Whether the lines are so empty that `_with_blocks_as_channels` would halve the work."""
    if options.dilations != (1, 1):
        return False
    block_taps = [_block_taps(window)[1] for window in options.windows(taps, taps)]
    if not may_add_zeros and math.prod(block_taps) * math.prod(options.strides) > math.prod(taps):
        return False
    strips = ceil_div(channels * math.prod(options.strides), LINE)
    return 2 * strips * math.prod(block_taps) <= ceil_div(channels, LINE) * math.prod(taps)


def _with_blocks_as_channels(options: Conv2d, x: Tensor, weight: Tensor) -> tuple[Conv2d, Tensor, Tensor]:
    """The same convolution with stride 1, on images in which the pixels of each block have become channels.

    A 7 x 7 window with stride 2 on 3 channels becomes 4 x 4 on 12, with a row and a column of zeros in front.
    """
    padding = []
    for axis, window in enumerate(options.windows(x.shape[2:], weight.shape[2:]), 2):
        added, taps = _block_taps(window)
        before = (window.before + added) // window.stride
        blocks = max(1, min(ceil_div(window.size, window.stride), window.stops + taps - 1 - before))
        padding.append((before, window.stops + taps - 1 - before - blocks))
        x = _resized(x, axis, 0, blocks * window.stride)
        weight = _resized(weight, axis, added, taps * window.stride)

    def in_blocks(tensor: Tensor) -> Tensor:
        count, channels, height, width = tensor.shape
        down, across = options.strides
        blocks = reshaped(tensor, (count, channels, height // down, down, width // across, across))
        return blocks.transpose(0, 1, 3, 5, 2, 4).reshape(count, -1, height // down, width // across)

    return replace(options, strides=(1, 1), padding=tuple(padding)), in_blocks(x), in_blocks(weight)


def _gains_from_rows(x: Tensor, weight: Tensor) -> bool:
    """Whether `_with_rows_as_channels` would halve the work, and save more than it costs. The host does it for free."""
    outputs, channels, rows, columns = weight.shape
    strips = ceil_div(channels * columns, LINE)
    if channels > LINE // 2 or 2 * strips > columns:
        return False
    saved = _SQUARE_CYCLES * (columns - strips) * rows * ceil_div(outputs, LINE)
    is_cheap = x.node.has(Trait.FROM_HOST) or saved > _PICKING_CYCLES * channels * columns
    return is_cheap or columns > _MOST_ROW_TAPS


def _with_rows_as_channels(options: Conv2d, x: Tensor, weight: Tensor) -> tuple[Conv2d, Tensor, Tensor]:
    """The same convolution with windows one tap wide. 3 x 3 on 3 channels becomes 3 x 1 on 9."""
    down, across = options.windows(x.shape[2:], weight.shape[2:])
    images = _taps_along(x, 3, across).transpose(0, 1, 4, 2, 3).reshape(len(x), -1, down.size, across.stops)
    filters = weight.transpose(0, 1, 3, 2).reshape(len(weight), -1, down.taps, 1)
    return _with_windows(options, [down, Window(across.stops, 1, 1, 1, 0, 0)]), images, filters


def _resized(x: Tensor, axis: int, before: int, size: int) -> Tensor:
    """With zeros in front along an axis, and then cut or padded to a size."""
    return sliced(pad_axis(x, axis, before, max(0, size - before - x.shape[axis])), axis, range(size))
