"""Operators that only choose and arrange elements."""

import itertools
import math
from typing import Any

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.onnx.rules.definition import (
    Either,
    Numbers,
    Site,
    along,
    integers,
    require,
    require_indexable,
    rule,
)


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze", known=[1])
def _reshape(site: Site, x: Tensor, sizes: AnyArray | None = None, **attributes: object) -> Tensor:
    return x.reshape(site.shape)


@rule("Expand", known=[1])
def _expand(site: Site, x: Tensor, shape: AnyArray | None = None) -> Tensor:
    return ops.broadcast_to(x, site.shape)


@rule("Transpose")
def _transpose(site: Site, x: Tensor, perm: list[int] | None = None) -> Tensor:
    return ops.transpose(x, perm)


@rule("Concat")
def _concat(site: Site, *parts: Tensor | None, axis: int) -> Tensor:
    return ops.concatenate([part for part in parts if part is not None], axis)


def _sliced(x: Tensor, axis: int, kept: slice) -> Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), kept)]


@rule("Split", known=[1])
def _split(site: Site, x: Tensor, split: Numbers | None = None, axis: int = 0, num_outputs: int = 0) -> list[Tensor]:
    edges = itertools.accumulate((shape[axis] for shape in site.shapes), initial=0)
    return [_sliced(x, axis, slice(start, end)) if end > start else x for start, end in itertools.pairwise(edges)]


@rule("Slice", known=[1, 2, 3, 4])
def _slice(
    site: Site, x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers | None = None, steps: Numbers | None = None
) -> Tensor:
    chosen = integers(axes) or range(len(starts))
    for axis, start, end, step in zip(
        chosen, integers(starts), integers(ends), integers(steps) or [1] * len(starts), strict=True
    ):
        x = _sliced(x, axis, slice(max(start, -x.shape[axis]), end, step))
    return x


@rule("Tile", known=[1])
def _tile(site: Site, x: Tensor, repeats: AnyArray) -> Tensor:
    require_indexable(max(site.shape, default=0))
    for axis, size in enumerate(site.shape):
        x = x if size == x.shape[axis] else ops.take(x, np.arange(size) % x.shape[axis], axis)
    return x


@rule("Pad", known=[1, 3], either=[2])
def _pad(
    site: Site,
    x: Tensor,
    pads: Numbers,
    value: Either | float | None = None,
    axes: AnyArray | None = None,
    mode: str = "constant",
) -> Tensor:
    require_indexable(max(site.shape, default=0))
    widths = np.zeros((x.ndim, 2), int)
    widths[integers(axes) or slice(None)] = np.reshape(pads, (2, -1)).T
    x = x[tuple(slice(max(0, -before), min(0, after) or None) for before, after in widths.tolist())]
    widths = widths.clip(min=0)
    if not isinstance(value, Tensor):
        return ops.pad(x, widths, mode, 0 if value is None else np.asarray(value).item())
    inside = ops.pad(ops.full(site.graph, x.shape, True), widths, mode)
    return ops.where(inside, ops.pad(x, widths, mode), value)


@rule("Trilu", either=[1])
def _triangle(site: Site, x: Tensor, k: Either | None = None, upper: int = 1) -> Tensor:
    rows, columns = (ops.arange(site.graph, size) for size in x.shape[-2:])
    distance, limit = columns - rows[:, None], 0 if k is None else site.tensor("k", k, "int32")
    return ops.where(distance >= limit if upper else distance <= limit, x, False)


@rule("DepthToSpace")
def _depth_to_space(site: Site, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, _, *image = x.shape
    if mode == "DCR":
        return x.reshape(batch, blocksize, blocksize, -1, *image).transpose(0, 3, 4, 1, 5, 2)
    return x.reshape(batch, -1, blocksize, blocksize, *image).transpose(0, 1, 4, 2, 5, 3)


@rule("SpaceToDepth")
def _space_to_depth(site: Site, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    blocks = x.reshape(*x.shape[:2], -1, blocksize, x.shape[3] // blocksize, blocksize)
    return blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))


@rule("Gather", either=[1])
def _gather(site: Site, x: Tensor, indices: Either, axis: int = 0) -> Tensor:
    if not isinstance(indices, Tensor) and indices.size == 1 and -x.shape[axis] <= indices.item() < x.shape[axis]:
        return _sliced(x, axis, slice(indices.item(), indices.item() + 1 or None))
    return ops.take(x, indices, axis)


def _from_the_start(indices: Either, size: int) -> Any:
    if isinstance(indices, Tensor):
        return ops.clip(ops.where(indices < 0, indices + size, indices), 0, size - 1)
    require(-size <= indices.min() and indices.max() < size, f"its indices do not fit an axis of size {size}")
    return indices.astype(np.int64) % size


def _counting(site: Site, like: Either, size: int) -> Any:
    return ops.arange(site.graph, size) if isinstance(like, Tensor) else np.arange(size)


@rule("GatherElements", either=[1])
def _gather_elements(site: Site, x: Tensor, indices: Either, axis: int = 0) -> Tensor:
    require(indices.ndim == x.ndim, "its indices must have as many axes as its data")
    position = 0
    for each, size in enumerate(x.shape):
        counted = _counting(site, indices, indices.shape[each]).reshape(along(each, x.ndim))
        position = position * size + _from_the_start(indices if each == axis % x.ndim else counted, size)
    return ops.take(x, position)


@rule("GatherND", either=[1])
def _gather_nd(site: Site, x: Tensor, indices: Either, batch_dims: int = 0) -> Tensor:
    batch, depth = math.prod(x.shape[:batch_dims]), indices.shape[-1]
    indices = indices.reshape(batch, -1, depth)
    position = _counting(site, indices, batch)[:, None]
    for each, size in enumerate(x.shape[batch_dims:][:depth]):
        position = position * size + _from_the_start(indices[..., each], size)
    return ops.take(x.reshape(-1, math.prod(x.shape[batch_dims + depth :])), position, 0)
