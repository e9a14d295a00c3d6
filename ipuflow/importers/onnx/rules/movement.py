"""Operators that only choose and arrange elements."""

import itertools

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.onnx.rules.definition import (
    Either,
    Numbers,
    Rules,
    Site,
    integers,
    require_indexable,
    sliced,
)

RULES = Rules()


@RULES.define("Reshape", "Flatten", "Squeeze", "Unsqueeze", known=[1], only_moves=True)
def _reshape(site: Site, x: Tensor, sizes: AnyArray | None = None, **attributes: object) -> Tensor:
    return x.reshape(site.shape)


@RULES.define("Expand", known=[1], only_moves=True)
def _expand(site: Site, x: Tensor, shape: AnyArray | None = None) -> Tensor:
    return ops.broadcast_to(x, site.shape)


@RULES.define("Transpose", only_moves=True)
def _transpose(site: Site, x: Tensor, perm: list[int] | None = None) -> Tensor:
    return ops.transpose(x, perm)


@RULES.define("Concat", only_moves=True)
def _concat(site: Site, *parts: Tensor | None, axis: int) -> Tensor:
    return ops.concatenate([part for part in parts if part is not None], axis)


@RULES.define("Split", known=[1], only_moves=True)
def _split(site: Site, x: Tensor, split: Numbers | None = None, axis: int = 0, num_outputs: int = 0) -> list[Tensor]:
    edges = itertools.accumulate((shape[axis] for shape in site.shapes), initial=0)
    return [sliced(x, axis, slice(start, end)) if end > start else x for start, end in itertools.pairwise(edges)]


@RULES.define("Slice", known=[1, 2, 3, 4], only_moves=True)
def _slice(
    site: Site, x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers | None = None, steps: Numbers | None = None
) -> Tensor:
    chosen = integers(axes) or range(len(starts))
    for axis, start, end, step in zip(
        chosen, integers(starts), integers(ends), integers(steps) or [1] * len(starts), strict=True
    ):
        x = sliced(x, axis, slice(max(start, -x.shape[axis]), end, step))
    return x


@RULES.define("Tile", known=[1], only_moves=True)
def _tile(site: Site, x: Tensor, repeats: AnyArray) -> Tensor:
    require_indexable(max(site.shape, default=0))
    return ops.tile(x, integers(repeats))


@RULES.define("Pad", known=[1, 3], either=[2])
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
    crops = tuple(slice(max(0, -before), min(0, after) or None) for before, after in widths.tolist())
    widths = widths.clip(min=0)
    if mode != "constant":  # the padding repeats only what the crop leaves
        return ops.pad(x[crops], widths, mode)
    if not isinstance(value, Tensor):
        return ops.pad(x, widths, mode, 0 if value is None else np.asarray(value).item())[crops]
    is_inside = ops.pad(ops.full(site.graph, x.shape, True), widths)
    return ops.where(is_inside, ops.pad(x, widths), value)[crops]


@RULES.define("Trilu", either=[1])
def _triangle(site: Site, x: Tensor, k: Either | None = None, upper: int = 1) -> Tensor:
    limit = k.reshape(()) if isinstance(k, Tensor) else sum(integers(k))
    return ops.triu(x, limit) if upper else ops.tril(x, limit)


@RULES.define("DepthToSpace", only_moves=True)
def _depth_to_space(site: Site, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode != "DCR":
        return ops.pixel_shuffle(x, blocksize)
    batch, _, *image = x.shape
    return x.reshape(batch, blocksize, blocksize, -1, *image).transpose(0, 3, 4, 1, 5, 2)


@RULES.define("SpaceToDepth", only_moves=True)
def _space_to_depth(site: Site, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode != "DCR":
        return ops.pixel_unshuffle(x, blocksize)
    return x.reshape(*x.shape[:2], -1, blocksize, x.shape[3] // blocksize, blocksize).transpose(0, 3, 5, 1, 2, 4)
