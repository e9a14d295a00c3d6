"""A convolution as a product of its patches, which can read its filters while they are packed."""

import math

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Node
from ipuflow.ir.types import Shape
from ipuflow.ops.movement import pad_axis, reshape, select, transpose


def suits_patches(convolution: Node, filters: Shape) -> bool:
    """Whether the patches are no larger than the images, or than the filters, which would else have to be widened."""
    outputs, _, *taps = filters
    pixels = math.prod(convolution.shape) // outputs
    return convolution.options.groups == 1 and (taps == [1, 1] or pixels <= outputs)


def patch_rows(convolution: Node, images: Value, filters: Shape) -> Value:
    """A row for each pixel of the result, with the channels of each of its taps in turn."""
    x = transpose(images, (0, 2, 3, 1))
    down, across = convolution.options.windows(images.shape[2:], filters[2:])
    if any((window.taps, window.stride, window.before, window.after) != (1, 1, 0, 0) for window in (down, across)):
        for axis, window in ((2, across), (1, down)):
            x = select(pad_axis(x, axis, window.before, window.after), axis, window.positions + window.before)
        x = transpose(x, (0, 1, 3, 2, 4, 5))
    return reshape(x, (-1, math.prod(filters[1:])))


def as_images(convolution: Node, rows: Value) -> Value:
    batch, channels, *image = convolution.shape
    return transpose(reshape(rows, (batch, *image, channels)), (0, 3, 1, 2))
