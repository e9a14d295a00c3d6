"""Resize, by nearest or linear sampling along one axis after another."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray, ints
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import MAX_POSITIONS, Rules, Site, along, require_indexable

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


def _coordinates(mode: str, size: int, count: int, scale: np.float32) -> AnyArray:
    """Where each of `count` new samples lies among `size` old ones.

    ONNX's scales are float32, and so is this arithmetic. In float64, 6 / float32(1.2) would fall just short of 5.
    """
    require_indexable(count)
    positions = np.arange(count, dtype=np.float32)
    centres = (positions + 0.5) / scale
    offset = size / 2 * (1 - count / (size * scale))  # which keeps the image's centre in place
    choices = {
        "half_pixel": centres - 0.5,
        "half_pixel_symmetric": offset + (np.arange(count) + 0.5) / scale - 0.5,
        "pytorch_half_pixel": centres - 0.5 if count > 1 else positions,
        "align_corners": positions * (size - 1) / max(1, count - 1),
        "asymmetric": positions / scale,
        "tf_half_pixel_for_nn": centres,
    }
    require(mode in choices, f'coordinate_transformation_mode="{mode}" is not supported')
    return np.clip(choices[mode].astype(np.float32).astype(np.float64), 0, size - 1)


@RULES.define("Resize", known=[1, 2, 3], in_float32=True)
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
    **unused: float,
) -> Tensor:
    require(site.opset >= 11, "its form before opset 11 is not supported")
    require(mode == "linear" or (mode == "nearest" and nearest_mode in _NEAREST), f'mode="{mode}" is not supported')
    require(not antialias, "antialias is not supported")
    if site.shape == x.shape:  # runtimes then copy, whatever the scales are
        return x
    chosen = axes or range(x.ndim)
    if sizes is None:
        factors = np.asarray(scales, np.float32)
    else:
        factors = np.divide(sizes, [x.shape[axis] for axis in chosen], dtype=np.float32)
        if keep_aspect_ratio_policy != "stretch":
            factors[:] = factors.min() if keep_aspect_ratio_policy == "not_larger" else factors.max()

    for axis, scale in zip(chosen, factors, strict=True):
        coordinates = _coordinates(coordinate_transformation_mode, x.shape[axis], site.shape[axis], scale)
        if scale == 1 or np.array_equal(coordinates, range(x.shape[axis])):
            continue
        if mode == "nearest":
            x = ops.take(x, ints(_NEAREST[nearest_mode](coordinates)), axis)
        else:
            below = ops.take(x, ints(np.floor(coordinates)), axis).astype("float32")
            above = ops.take(x, ints(np.ceil(coordinates)), axis).astype("float32")
            shares = site.tensor("shares", (coordinates % 1).reshape(along(axis, x.ndim)), "float32")
            x = below + (above - below) * shares
    return x
