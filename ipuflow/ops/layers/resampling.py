"""Sampling between the elements of a tensor, on a regular grid or at given points. It works in FP32."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import ints
from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ops import reductions
from ipuflow.ops.arguments import are_several, check_choice, is_number
from ipuflow.ops.arrays.positions import known_integers
from ipuflow.ops.creation import iota
from ipuflow.ops.elementwise import clip, where
from ipuflow.ops.indexing import take
from ipuflow.ops.layers.sliding import Sizes, per_axis
from ipuflow.ops.movement import check_positions, reshape, select, sliced, transpose
from ipuflow.ops.operands import checked_tensor, converted, exact_integers, operands, widened
from ipuflow.ops.operator import operator
from ipuflow.ops.ufuncs import (
    abs,
    add,
    bitwise_and,
    divide,
    floor,
    greater_equal,
    less,
    maximum,
    multiply,
    remainder,
    rint,
    subtract,
)

_CUBIC_SLOPE = -0.75
_SMOOTH_CUBIC_SLOPE = -0.5  # which PyTorch takes for antialiasing, as Pillow does


class Filter(NamedTuple):
    """How much an element counts towards a sample, by its distance from the sample."""

    slope: float | None = None  # of Keys' cubic at distance 1. None is linear
    stretch: float = 1.0  # above 1, it reaches that much further, which smooths a tensor that shrinks
    skips_outside: bool = False  # whether places beyond the edge count for nothing, and not as copies of the edge

    @property
    def reach(self) -> int:
        """How many elements on each side of a sample can count."""
        return math.ceil(self.stretch * (1 if self.slope is None else 2))

    def weights(self, offsets: V) -> V:
        distance = abs(offsets) if self.stretch == 1 else divide(abs(offsets), self.stretch)
        to_one = subtract(1, distance)
        if self.slope is None:
            return maximum(to_one, 0)
        near = add(multiply(distance, subtract(1, multiply(distance, self.slope + 2))), 1)
        to_two = maximum(subtract(2, distance), 0)
        far = multiply(multiply(to_two, to_two), -self.slope)
        return multiply(to_one, where(less(distance, 1), near, far))


def resample(x: V, axis: int, count: int, first: float, step: float, filter_: Filter) -> V:
    """`count` samples along an axis, at the coordinates `first + i * step`, where element j lies at j."""
    size = x.shape[axis]
    check_positions("interpolate", count * 2 * filter_.reach)
    taps = np.arange(1 - filter_.reach, filter_.reach + 1)
    positions = np.add.outer(ints(np.floor(first + np.arange(count) * step)), taps)
    after = [1] * (x.ndim - 1 - axis)
    # Whole steps are taken off as integers, so that float32 holds only what is left.
    whole_step = round(step)
    from_whole_steps = positions - (np.arange(count) * whole_step)[:, None]
    coordinates = add(multiply(iota(x.builder, count, -2), float(step - whole_step)), float(first))
    weights = filter_.weights(subtract(known_integers(x.builder, from_whole_steps), coordinates))
    if filter_.skips_outside:
        weights = multiply(weights, known_integers(x.builder, ints((positions >= 0) & (positions < size))))
    if filter_.skips_outside or filter_.stretch != 1:
        weights = divide(weights, reductions.sum(weights, -1, keepdims=True))
    neighbours = converted(select(x, axis, np.clip(positions, 0, size - 1)), "float32")
    return reductions.sum(multiply(neighbours, reshape(weights, (*weights.shape, *after))), axis + 1)


def _counts_and_steps(sizes: Sequence[int], size: Any, scale_factor: Any) -> list[tuple[int, float]]:
    """For each axis, its new size, and the distance between its new elements among the old ones."""
    if (size is None) == (scale_factor is None):
        raise graph_error("interpolate needs either a size or a scale_factor")
    if size is not None:
        counts = per_axis("interpolate", "size", size, len(sizes))
        return [(count, old / count) for count, old in zip(counts, sizes, strict=True)]
    factors = list(scale_factor) if are_several(scale_factor) else [scale_factor] * len(sizes)
    pairs = list(zip(factors, sizes, strict=False))
    if len(factors) != len(sizes) or not all(is_number(f) and 1 <= f * old < 2**31 for f, old in pairs):
        raise graph_error(
            f"interpolate needs one scale_factor, or one for each of the sizes {tuple(sizes)}, "
            f"that leaves at least one element, not {scale_factor!r:.40}"
        )
    return [(math.floor(factor * old), 1 / factor) for factor, old in pairs]


@operator()
def interpolate(
    x: V,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    antialias: bool = False,
) -> V:
    """x resized along all but its first two axes. `mode` is "nearest", "nearest-exact", "linear", "bilinear",
    "trilinear" or "bicubic"."""
    check_choice("interpolate", "mode", mode, "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic")
    is_nearest = mode.startswith("nearest")
    x = checked_tensor("interpolate", x) if is_nearest else operands("interpolate", x)[0]
    if x.ndim < 3:
        raise graph_error(f"interpolate needs (batch, channels, ...) and then more axes, not shape {x.shape}")
    result = x
    for axis, (count, step) in enumerate(_counts_and_steps(x.shape[2:], size, scale_factor), 2):
        old = x.shape[axis]
        if count == old and (step == 1 or mode != "bicubic"):
            continue
        if is_nearest:
            check_positions("interpolate", count)
            places = np.arange(count, dtype=np.float32) + np.float32(0.5 if mode == "nearest-exact" else 0)
            result = select(result, axis, np.minimum(ints(np.floor(places * np.float32(step))), old - 1))
            continue
        if align_corners:
            step = (old - 1) / (count - 1) if count > 1 else 0
        first = 0 if align_corners and not antialias else (step - 1) / 2
        if antialias:
            filter_ = Filter(_SMOOTH_CUBIC_SLOPE if mode == "bicubic" else None, max(1, step), skips_outside=True)
        else:
            filter_ = Filter(_CUBIC_SLOPE if mode == "bicubic" else None)
        result = resample(result, axis, count, first, step, filter_)
    return converted(result, x.dtype.name)


def _brought_inside(coordinates: V, size: int, padding_mode: str, align_corners: bool) -> V:
    if padding_mode == "zeros":
        return coordinates
    if padding_mode == "reflection" and size > 1:
        edge, span = (0.0, size - 1) if align_corners else (-0.5, size)
        folded = remainder(abs(subtract(coordinates, edge)), 2 * span)
        coordinates = subtract(span + edge, abs(subtract(folded, span)))
    return clip(coordinates, 0, size - 1)


def _taps(points: V, size: int, mode: str, padding_mode: str, align_corners: bool) -> tuple[V, V | float]:
    """The places that count towards each point along one axis, and their weights, on a new last axis."""
    coordinates = add(multiply(points, (size - 1 if align_corners else size) / 2), (size - 1) / 2)
    if mode != "bicubic":
        coordinates = _brought_inside(coordinates, size, padding_mode, align_corners)
    if mode == "nearest":
        return rint(coordinates), 1.0
    filter_ = Filter(_CUBIC_SLOPE if mode == "bicubic" else None)
    places = add(floor(coordinates), subtract(iota(points.builder, 2 * filter_.reach), filter_.reach - 1))
    weights = filter_.weights(subtract(places, coordinates))
    return _brought_inside(places, size, padding_mode, align_corners) if mode == "bicubic" else places, weights


@operator()
def grid_sample(
    x: V, grid: V, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = False
) -> V:
    """x at the points of a grid (batch, ..., coordinates). Those go from -1 to 1, and the first is along x's last
    axis. `mode` is "bilinear", "nearest" or "bicubic", and `padding_mode` "zeros", "border" or "reflection"."""
    op = "grid_sample"
    check_choice(op, "mode", mode, "bilinear", "nearest", "bicubic")
    check_choice(op, "padding_mode", padding_mode, "zeros", "border", "reflection")
    (x,) = operands(op, x)
    grid = widened(op, grid)
    if x.ndim < 3 or grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], x.ndim - 2):
        raise graph_error(
            f"{op} needs x as (batch, channels, ...), and a grid of as many axes as (batch, ..., coordinates), "
            f"with a coordinate for each later axis of x, not shapes {x.shape} and {grid.shape}"
        )
    batch, channels, *sizes = x.shape
    rank = len(sizes)
    points = reshape(grid, (batch, -1, rank))

    # These are by image, by point, and then by the tap along each axis.
    rows = iota(x.builder, batch, -2 - rank)
    weights: Any = 1.0
    is_inside: Any = True
    for number, size in enumerate(sizes):
        along = sliced(points, 2, range(rank - 1 - number, rank - number))
        places, shares = _taps(along, size, mode, padding_mode, bool(align_corners))
        shape = (*points.shape[:2], *[1] * number, -1, *[1] * (rank - 1 - number))
        places = reshape(places, shape)
        is_inside = bitwise_and(bitwise_and(greater_equal(places, 0), less(places, size)), is_inside)
        with exact_integers(False):
            rows = add(multiply(rows, size), clip(converted(places, "int32"), 0, size - 1))
        if not isinstance(shares, float):
            weights = multiply(reshape(shares, shape), weights)

    pixels = reshape(transpose(x, (0, *range(2, x.ndim), 1)), (-1, channels))
    values = take(pixels, reshape(rows, (batch, points.shape[1], -1)), 0, mode="clip")
    if mode != "nearest":
        values = multiply(values, reshape(weights, (*values.shape[:3], 1)))
    samples = reductions.sum(where(reshape(is_inside, (*values.shape[:3], 1)), values, 0), 2)
    return reshape(transpose(converted(samples, x.dtype.name), (0, 2, 1)), (batch, channels, *grid.shape[1:-1]))
