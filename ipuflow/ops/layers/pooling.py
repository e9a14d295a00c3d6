"""Pooling over any number of axes, with any padding. It comes down to `max_pool2d` and `avg_pool2d`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ops import reductions
from ipuflow.ops.arguments import are_several
from ipuflow.ops.arrays.positions import known_integers
from ipuflow.ops.creation import iota
from ipuflow.ops.elementwise import where
from ipuflow.ops.layers.sliding import Padding, Sizes, sliding_windows
from ipuflow.ops.layers.windows import avg_pool2d, max_pool2d
from ipuflow.ops.movement import check_positions, pad_axis, reshape, reshaped, select, sliced
from ipuflow.ops.operands import converted, operands
from ipuflow.ops.operator import operator
from ipuflow.ops.ufuncs import divide, equal, maximum, multiply
from ipuflow.target.windows import Window

_NO_WINDOW = Window(size=1, taps=1, stride=1, dilation=1, before=0, after=0)


def _in_planes(x: V, windows: Sequence[Window], pool: Callable[[V, Window, Window], V]) -> V:
    """Pool over the last two axes, and then over each axis before them."""
    leading = x.shape[: -len(windows)]
    *others, down, across = windows if len(windows) > 1 else (_NO_WINDOW, *windows)
    x = pool(reshape(x, (leading[0], -1, down.size, across.size)), down, across)
    pooled = down.stops * across.stops
    for window in reversed(others):
        x = pool(reshape(x, (leading[0], -1, window.size, pooled)), window, _NO_WINDOW._replace(size=pooled))
        pooled *= window.stops
    return reshape(x, (*leading, *(window.stops for window in windows)))


def _settings(down: Window, across: Window) -> dict[str, Any]:
    return {
        "kernel_size": (down.taps, across.taps),
        "stride": (down.stride, across.stride),
        "padding": ((down.before, down.after), (across.before, across.after)),
        "ceil_mode": down.ceil_mode or across.ceil_mode,
    }


def _has_plain_padding(window: Window) -> bool:
    """Whether the two-dimensional forms take it."""
    return max(window.before, window.after) <= window.taps // 2


def _with_padding_stored(x: V, axis: int, window: Window, fill: float) -> tuple[V, Window]:
    """x with all the padding that the window reaches, and the window that then needs none."""
    x = pad_axis(x, axis, window.before, max(0, int(window.positions.max()) + 1 - window.size), fill)
    x = sliced(x, axis % x.ndim, range(window.positions.max() + window.before + 1))
    return x, window._replace(size=x.shape[axis], before=0, after=0)


def nearest_inside(window: Window) -> Ints:
    """Its positions. A tap in the padding looks at the nearest tap that is not."""
    positions = window.positions
    is_inside = (positions >= 0) & (positions < window.size)
    if not is_inside.any(axis=1).all():
        raise graph_error("a window of this pooling holds only padding; use less padding or dilation")
    first = np.where(is_inside, positions, window.size).min(axis=1, keepdims=True)
    last = np.where(is_inside, positions, 0).max(axis=1, keepdims=True)
    return ints(np.clip(positions, first, last))


def window_maxima(x: V, windows: Sequence[Window]) -> V:
    """There is a window for each of the last axes of x."""
    plain = []
    for axis, window in enumerate(windows, -len(windows)):
        nearest_inside(window)
        if not _has_plain_padding(window):
            x, window = _with_padding_stored(x, axis, window, -math.inf)
        plain.append(window)

    def pool(plane: V, down: Window, across: Window) -> V:
        return max_pool2d(plane, dilation=(down.dilation, across.dilation), **_settings(down, across))

    return _in_planes(x, plain, pool)


def _average_pool(plane: V, down: Window, across: Window, count_include_pad: bool = True) -> V:
    return avg_pool2d(plane, count_include_pad=count_include_pad, **_settings(down, across))


def window_sums(x: V, windows: Sequence[Window]) -> V:
    """In float32, with zeros as padding."""
    x = converted(x, "float32")
    plain = []
    for axis, window in enumerate(windows, -len(windows)):
        x, window = _with_padding_stored(x, axis, window, 0)
        if window.dilation > 1:
            x = select(x, axis % x.ndim, window.positions.ravel())
            window = window._replace(size=x.shape[axis], stride=window.taps, dilation=1)
        plain.append(window)
    return multiply(_in_planes(x, plain, _average_pool), math.prod(window.taps for window in windows))


def window_means(x: V, windows: Sequence[Window], count_include_pad: bool) -> V:
    if all(_has_plain_padding(window) and window.dilation == 1 for window in windows):
        planes = converted(x, "float32") if len(windows) > 2 else x  # so that it rounds once
        means = _in_planes(planes, windows, partial(_average_pool, count_include_pad=count_include_pad))
        return converted(means, x.dtype.name)
    count: Any = 1
    for axis, window in enumerate(windows, -len(windows)):
        first, end = (-window.before, window.size + window.after) if count_include_pad else (0, window.size)
        counted = ((window.positions >= first) & (window.positions < end)).sum(axis=1)
        count = multiply(known_integers(x.builder, counted.reshape(-1, *[1] * (-1 - axis))), count)
    return converted(divide(window_sums(x, windows), maximum(count, 1)), x.dtype.name)


def window_argmaxima(x: V, windows: Sequence[Window]) -> V:
    """The position of each window's first greatest element, in row-major order over the windows' axes."""
    rank = len(windows)
    stops = tuple(window.stops for window in windows)
    check_positions("max_pool_indices", math.prod(window.stops * window.taps for window in windows))
    table = np.zeros((1,) * 2 * rank, np.int64)  # by the stop along each axis, and then by the tap along each
    for number, window in enumerate(windows):
        others = [axis for axis in range(2 * rank) if axis not in (number, rank + number)]
        table = table * window.size + np.expand_dims(nearest_inside(window), others)
    table = table.reshape(*stops, -1)
    leading = x.shape[:-rank]
    taps = select(reshaped(x, (*leading, math.prod(x.shape[-rank:]))), len(leading), table)
    is_best = equal(reductions.argmax(taps, -1, keepdims=True), iota(x.builder, table.shape[-1]))
    return reductions.max(where(is_best, known_integers(x.builder, table), 0), -1)


def _max_pooling(rank: int) -> Callable[..., Any]:
    op = f"max_pool{rank}d"

    def pool(
        x: V,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> V:
        """The greatest element of each window."""
        (x,) = operands(op, x)
        return window_maxima(x, sliding_windows(op, x, rank, kernel_size, stride, padding, dilation, ceil_mode))

    pool.__name__ = op
    return operator()(pool)


def _average_pooling(rank: int) -> Callable[..., Any]:
    op = f"avg_pool{rank}d"

    def pool(
        x: V,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> V:
        """The average of each window."""
        (x,) = operands(op, x)
        windows = sliding_windows(op, x, rank, kernel_size, stride, padding, 1, ceil_mode)
        return window_means(x, windows, bool(count_include_pad))

    pool.__name__ = op
    return operator()(pool)


max_pool1d = _max_pooling(1)
max_pool3d = _max_pooling(3)
avg_pool1d = _average_pooling(1)
avg_pool3d = _average_pooling(3)


@operator()
def max_pool_indices(
    x: V,
    kernel_size: Sequence[int],
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> V:
    """Where max pooling finds each result within its channel, in row-major order. `kernel_size` has a size for each
    spatial axis."""
    op = "max_pool_indices"
    (x,) = operands(op, x)
    if not are_several(kernel_size) or not 1 <= len(kernel_size) <= 3:
        raise graph_error(f"{op} needs a kernel_size for each of 1 to 3 axes, such as (2, 2), not {kernel_size!r:.40}")
    windows = sliding_windows(op, x, len(kernel_size), kernel_size, stride, padding, dilation, ceil_mode)
    return window_argmaxima(x, windows)
