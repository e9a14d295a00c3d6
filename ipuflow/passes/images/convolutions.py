"""Writing `conv2d` as the operation that suits its shape. All of them have their lines along the channels."""

import math
from dataclasses import replace

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import ceil_div
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.windows import CONVOLVE, DEPTHWISE, MAX_POOL, Conv2d, Convolution, Pooling
from ipuflow.ops.movement import pad_axis, reshaped, select, sliced
from ipuflow.ops.operands import emit
from ipuflow.target.layout import LINE
from ipuflow.target.windows import Window

_UNPADDED = ((0, 0), (0, 0))


def decompose_conv2d(options: Conv2d, x: Tensor, weight: Tensor) -> Tensor:
    outputs, inputs, *taps = weight.shape
    groups = options.groups
    sliding = Convolution(options.strides, options.dilations, options.padding, options.partials)
    if inputs == 1 and outputs == groups:  # there is no sum across channels for the matrix unit to do
        return emit(DEPTHWISE, [x, weight.reshape(1, groups, *taps)], sliding)
    if groups > 1:
        return _convolve_groups(sliding, x, weight, groups)
    if _gains_from_blocks(sliding, inputs, taps):
        return decompose_conv2d(*_with_blocks_as_channels(options, x, weight))
    if taps != [1, 1] or options.padding != _UNPADDED:
        return _convolve(sliding, x, weight, groups)

    if options.strides != (1, 1):  # only the pixels that are read should cross the fabric
        x = emit(MAX_POOL, [x], Pooling(options.strides))
    matrix = weight.reshape(outputs, inputs)
    return ops.matmul(x.transpose(0, 2, 3, 1), matrix, transpose_b=True, partials=options.partials).transpose(
        0, 3, 1, 2
    )


def _convolve(options: Convolution, x: Tensor, weight: Tensor, groups: int) -> Tensor:
    batch, _, *image = x.shape
    outputs, inputs, *taps = weight.shape
    images = x.reshape(batch, groups, inputs, *image).transpose(1, 0, 3, 4, 2)
    filters = weight.reshape(groups, -1, inputs, *taps).transpose(0, 3, 4, 1, 2)
    result = emit(CONVOLVE, [images, filters], options)
    return result.transpose(1, 0, 4, 2, 3).reshape(batch, outputs, *result.shape[2:4])


def _convolve_groups(options: Convolution, x: Tensor, weight: Tensor, groups: int) -> Tensor:
    """Narrow groups are joined until they fill whole lines, with zeros for the weights from one to another."""
    outputs, inputs, *taps = weight.shape
    width = outputs // groups
    joined = min(groups, LINE // math.gcd(LINE, inputs, width))
    if joined == 1:
        return _convolve(options, x, weight, groups)

    missing = -groups % joined
    x = pad_axis(x, 1, 0, missing * inputs)
    weight = pad_axis(weight, 0, 0, missing * width)
    count = (groups + missing) // joined
    # Each row of a filter bank takes its own group's weights, and the zeros after them for the other groups.
    own_group = np.arange(joined)[:, None] == np.arange(joined * inputs) // inputs
    positions = np.where(own_group, np.arange(joined * inputs), joined * inputs)
    by_group = weight.reshape(count, joined, width, inputs, -1).transpose(0, 2, 1, 3, 4)
    padded = pad_axis(by_group.reshape(count, width, joined * inputs, -1), 2, 0, 1)
    weight = select(padded, 2, positions).transpose(0, 2, 1, 3, 4).reshape(-1, joined * inputs, *taps)
    return _convolve(options, x, weight, count)[:, :outputs]


def _block_taps(window: Window) -> tuple[int, int]:
    """If each `stride` pixels are one block: the taps that are added in front of a window, and its taps in blocks."""
    added = -window.before % window.stride
    return added, ceil_div(added + window.taps, window.stride)


def _gains_from_blocks(options: Convolution, channels: int, taps: list[int]) -> bool:
    """Whether the lines are so empty that `_with_blocks_as_channels` would halve the work."""
    if options.dilations != (1, 1):
        return False
    block_taps = [_block_taps(window)[1] for window in options.windows(taps, taps)]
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


def _resized(x: Tensor, axis: int, before: int, size: int) -> Tensor:
    """With zeros in front along an axis, and then cut or padded to a size."""
    return sliced(pad_axis(x, axis, before, max(0, size - before - x.shape[axis])), axis, range(size))
