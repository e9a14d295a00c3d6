"""Sampling an image: on a regular grid, along one axis after another, or at given points."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray, ints
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import MAX_POSITIONS, Rules, Site, along, require_indexable
from ipuflow.ops.layers.resampling import Filter, resample

RULES = Rules()
_TIE = 1e-6  # a coordinate this near to halfway between two samples counts as halfway, as in ONNX Runtime
_NEAREST: dict[str, Callable[[AnyArray], Any]] = {
    "round_prefer_floor": lambda coordinates: np.ceil(coordinates - 0.5 - _TIE),
    "round_prefer_ceil": lambda coordinates: np.floor(coordinates + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resized_shape(shape: Sequence[int], scales: AnyArray, axes: Sequence[int] | None) -> tuple[int, ...]:
    """In float32, as runtimes have it. ONNX's own inference makes 10 * float32(0.7) come to 6."""
    require(
        np.all((scales > 0) & (scales <= MAX_POSITIONS)), f"its scales must be above 0, and at most {MAX_POSITIONS:,}"
    )
    sizes = list(shape)
    for axis, scale in zip(axes or range(len(shape)), np.ravel(scales).astype(np.float32), strict=True):
        sizes[axis] = int(shape[axis] * scale)
    return tuple(sizes)


def _coordinates(mode: str, size: int, count: int, scale: np.float32, ends: AnyArray) -> AnyArray:
    """Where each of `count` new samples lies among `size` old ones. They are evenly spaced.

    `ends` are those of the region to crop, from 0 to 1.

    ONNX's scales are float32, and so is this arithmetic. In float64, 6 / float32(1.2) would fall just short of 5.
    """
    require_indexable(count)
    positions = np.arange(count, dtype=np.float32)
    centres = (positions + 0.5) / scale
    offset = size / 2 * (1 - count / (size * scale))  # which keeps the image's centre in place
    across_region = np.linspace(ends[0], ends[1], count) if count > 1 else ends.mean(keepdims=True)
    choices = {
        "half_pixel": centres - 0.5,
        "half_pixel_symmetric": offset + (np.arange(count) + 0.5) / scale - 0.5,
        "pytorch_half_pixel": centres - 0.5 if count > 1 else positions,
        "align_corners": positions * (size - 1) / max(1, count - 1),
        "asymmetric": positions / scale,
        "tf_half_pixel_for_nn": centres,
        "tf_crop_and_resize": across_region * (size - 1),
    }
    require(mode in choices, f'coordinate_transformation_mode="{mode}" is not supported')
    return np.asarray(choices[mode].astype(np.float32), np.float64)


def _factors(shape: Sequence[int], scales: AnyArray | None, sizes: AnyArray | None, policy: str) -> AnyArray:
    if sizes is None:
        return np.asarray(scales, np.float32).ravel()
    factors: AnyArray = np.divide(sizes.ravel(), shape, dtype=np.float32)
    if policy != "stretch":
        factors[:] = factors.min() if policy == "not_larger" else factors.max()
    return factors


@RULES.define("Resize", "Upsample", known=[1, 2, 3], in_float32=True)
def _resize(
    site: Site,
    x: Tensor,
    region: AnyArray | None = None,
    scales: AnyArray | None = None,
    sizes: AnyArray | None = None,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    axes: list[int] | None = None,
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    is_early = site.opset < 11  # it then had only scales, and one way to place its samples
    if is_early:
        scales = region if scales is None else scales
        coordinate_transformation_mode = "asymmetric"
    require(mode in ("nearest", "linear", "cubic") and nearest_mode in _NEAREST, f'mode="{mode}" is not supported')
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    if site.shape == x.shape and not crops:  # runtimes then copy, whatever the scales are
        return x
    chosen = [axis % x.ndim for axis in axes or range(x.ndim)]
    factors = _factors([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    if region is None or not crops:
        region = np.repeat([0.0, 1.0], len(chosen))
    require(region.size == 2 * len(chosen), "its roi needs a start and an end for each axis")
    regions = region.reshape(2, -1).T

    is_inside: Any = True
    for axis, scale, ends in zip(chosen, factors, regions, strict=True):
        size, count = x.shape[axis], site.shape[axis]
        coordinates = _coordinates(coordinate_transformation_mode, size, count, scale, ends)
        if (scale == 1 and not crops) or np.array_equal(coordinates, range(size)):
            continue
        if crops:
            within = (coordinates >= 0) & (coordinates <= size - 1)
            is_inside = site.tensor("inside", within.reshape(along(axis, x.ndim)), "bool") & is_inside
        if mode == "nearest":
            rounding = ("floor" if scale >= 1 else "ceil") if is_early else nearest_mode
            x = ops.take(x, ints(_NEAREST[rounding](coordinates.clip(0, size - 1))), axis)
        else:
            stretch = max(1, 1 / float(scale)) if antialias else 1
            filter_ = Filter(cubic_coeff_a if mode == "cubic" else None, stretch, bool(exclude_outside))
            step = (coordinates[-1] - coordinates[0]) / max(1, count - 1)
            x = resample(x, axis, count, coordinates[0], step, filter_)
    return ops.where(is_inside, x, extrapolation_value) if isinstance(is_inside, Tensor) else x


@RULES.define("GridSample")
def _grid_sample(
    site: Site, x: Tensor, grid: Tensor, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return ops.grid_sample(x, grid, mode, padding_mode, bool(align_corners))
