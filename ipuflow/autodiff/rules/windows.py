"""The gradients of convolution and pooling."""

from collections.abc import Sequence

import numpy as np

from ipuflow import ops
from ipuflow.autodiff.rules.reductions import is_first
from ipuflow.autodiff.rules.views import added_at
from ipuflow.base.arrays import Ints
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.windows import Conv2d, Pooling
from ipuflow.ops.layers.pooling import nearest_inside
from ipuflow.ops.movement import pad_axis, select, sliced
from ipuflow.target.windows import Window

_MOST_PATCH_ELEMENTS = 1 << 22  # that one product reads. More are taken a row of taps at a time


def conv2d_gradient(options: Conv2d, dy: Tensor, y: Tensor, x: Tensor, weight: Tensor) -> list[Tensor]:
    windows = options.windows(x.shape[2:], weight.shape[2:])
    return [_by_images(options, windows, dy, weight), _by_filters(options, windows, dy, x).reshape(weight.shape)]


def _by_images(options: Conv2d, windows: Sequence[Window], dy: Tensor, weight: Tensor) -> Tensor:
    groups = options.groups
    partials = options.partials
    margins = [(window.span - 1 - window.before, window.span - 1 - window.after) for window in windows]
    if options.strides == (1, 1) and np.min(margins) >= 0:  # a convolution with the filters turned round
        outputs, inputs, *taps = weight.shape
        turned = ops.flip(weight, (2, 3)).reshape(groups, outputs // groups, inputs, *taps).transpose(0, 2, 1, 3, 4)
        return ops.conv2d(
            dy, turned.reshape(groups * inputs, -1, *taps), None, 1, margins, options.dilations, groups, partials
        )

    padded: Tensor = ops.conv_transpose2d(dy, weight, None, options.strides, 0, 0, groups, options.dilations, partials)
    for axis, window in enumerate(windows, 2):
        image = range(window.before, window.before + window.size)
        padded = sliced(pad_axis(padded, axis, 0, max(0, image.stop - padded.shape[axis])), axis, image)
    return padded


def _by_filters(options: Conv2d, windows: Sequence[Window], dy: Tensor, x: Tensor) -> Tensor:
    """For each group, one product sums over the batch and the pixels. It gives (groups, outputs, inputs, *taps)."""
    down, across = windows
    groups = options.groups
    batch, channels, *_ = x.shape
    pixels = batch * down.stops * across.stops
    by_pixel = dy.transpose(0, 2, 3, 1).reshape(pixels, groups, -1).transpose(1, 0, 2)
    padded = ops.pad(x.transpose(0, 2, 3, 1), [(0, 0), *options.padding, (0, 0)])
    columns = select(padded, 2, across.positions + across.before)

    def for_rows(rows: Ints) -> Tensor:
        patches = select(columns, 1, rows + down.before)  # (batch, stops, taps, stops, taps, channels)
        patches = patches.reshape(*patches.shape[:-1], groups, -1).transpose(5, 0, 1, 3, 2, 4, 6)
        sums = ops.matmul(by_pixel, patches.reshape(groups, pixels, -1), transpose_a=True, partials=options.partials)
        return sums.reshape(groups, -1, rows.shape[1], across.taps, channels // groups)

    is_small = pixels * channels * down.taps * across.taps <= _MOST_PATCH_ELEMENTS
    parts = np.split(down.positions, 1 if is_small else down.taps, axis=1)
    return ops.concatenate([for_rows(rows) for rows in parts], 2).transpose(0, 1, 4, 2, 3)


def max_pool_gradient(options: Pooling, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """The first of a window's greatest elements gets it all."""
    windows = options.windows(x.shape[2:], options.taps)
    rows, columns = (nearest_inside(window).T for window in windows)
    patches = select(select(x, 3, columns), 2, rows)  # (batch, channels, taps, stops, taps, stops)
    is_greatest = (patches == y[:, :, None, :, None]) | ops.isnan(patches)
    by_patches = ops.where(is_first(is_greatest, (2, 4)), dy[:, :, None, :, None], 0)
    result = by_patches.reshape(*x.shape[:2], rows.size, columns.size)
    for axis, positions in ((3, columns), (2, rows)):
        result = added_at(result, axis, np.arange(positions.size), positions.ravel(), x.shape[axis])
    return result


def mean_pool_gradient(options: Pooling, dy: Tensor, y: Tensor, x: Tensor) -> Tensor | None:
    result = dy
    for axis, window in enumerate(options.windows(x.shape[2:], options.taps), 2):
        positions = window.positions
        stops, taps = np.nonzero((positions >= 0) & (positions < window.size))
        result = added_at(result / window.taps, axis, stops, positions[stops, taps], window.size)
    return result
