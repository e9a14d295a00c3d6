"""Which two squares of a convolution's FP8 filters share each load of the matrix unit.

The squares lie along three axes: strips of channels, rows of taps and columns of taps. Neighbours along any one of them
can be paired, if the lines of the images that they meet are near enough for one step of a pointer.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ipuflow.target.windows import Window

_FARTHEST = 256  # lines. The step is a signed field of 10 bits, and counts half lines


class SquareAxis(NamedTuple):
    """The fields may be arrays."""

    size: Any
    distance: Any  # the lines of the images from what one square meets to what the next does


def square_axes(
    strips: Any, taps: Sequence[int], windows: Sequence[Window], box: Sequence[Any], keeps_strips: bool
) -> list[SquareAxis]:
    """`box` is the block of the images. If the convolution `keeps_strips`, a strip of the filters is a row of taps."""
    *rows, _ = box
    down, across = windows
    next_row = down.dilation * rows[-1]
    distances = next_row if keeps_strips else math.prod(rows), next_row, across.dilation
    return [SquareAxis(*fields) for fields in zip((strips, *taps), distances, strict=True)]


def panels_by_axis(axes: Sequence[SquareAxis]) -> Any:
    """How many loads it takes if the pairs lie along each axis. A square with no partner takes a whole one."""
    squares = math.prod(axis.size for axis in axes)
    panels = [np.where(distance <= _FARTHEST, squares / size * np.ceil(size / 2), squares) for size, distance in axes]
    return np.array(np.broadcast_arrays(*panels))
