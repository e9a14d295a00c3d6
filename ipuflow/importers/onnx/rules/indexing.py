"""Reading and writing at positions that other inputs give, and sorting."""

import math

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Either, Numbers, Rules, Site, integers, require_axis, sliced

RULES = Rules()
_REDUCTIONS = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "mean"}


@RULES.define("Gather", either=[1], only_moves=True)
def _gather(site: Site, x: Tensor, indices: Either, axis: int = 0) -> Tensor:
    if not isinstance(indices, Tensor) and indices.size == 1 and -x.shape[axis] <= indices.item() < x.shape[axis]:
        return sliced(x, axis, slice(indices.item(), indices.item() + 1 or None))
    return ops.take(x, indices, axis)


@RULES.define("GatherElements", either=[1], only_moves=True)
def _gather_elements(site: Site, x: Tensor, indices: Either, axis: int = 0) -> Tensor:
    return ops.take_along_axis(x, indices, axis)


def _by_axis(indices: Either) -> list[Either]:
    """ONNX has the indices of all axes side by side along a last one."""
    return [indices[..., axis] for axis in range(indices.shape[-1])]


@RULES.define("GatherND", either=[1], only_moves=True)
def _gather_nd(site: Site, x: Tensor, indices: Either, batch_dims: int = 0) -> Tensor:
    if not batch_dims:
        return ops.gather_nd(x, _by_axis(indices))
    batch = math.prod(x.shape[:batch_dims])
    items = ops.arange(site.graph, batch) if isinstance(indices, Tensor) else np.arange(batch)
    within_items = _by_axis(indices.reshape(batch, -1, indices.shape[-1]))
    return ops.gather_nd(x.reshape(batch, *x.shape[batch_dims:]), [items[:, None], *within_items])


def _reduction(name: str) -> str | None:
    require(name in _REDUCTIONS, f'reduction="{name}" is not supported')
    return _REDUCTIONS[name]


@RULES.define("Scatter", "ScatterElements", either=[1], overflows=True)
def _scatter_elements(
    site: Site,
    x: Tensor,
    indices: Either | None = None,
    updates: Tensor | None = None,
    axis: int = 0,
    reduction: str = "none",
) -> Tensor:
    return x if updates is None else ops.scatter(x, indices, updates, axis, _reduction(reduction))


@RULES.define("ScatterND", either=[1], overflows=True)
def _scatter_nd(
    site: Site, x: Tensor, indices: Either | None = None, updates: Tensor | None = None, reduction: str = "none"
) -> Tensor:
    if updates is None:
        return x
    require(indices is not None and indices.ndim, "its indices must name at least one axis")
    assert indices is not None
    return ops.index_put(x, _by_axis(indices), updates, _reduction(reduction))


@RULES.define("OneHot", known=[1])
def _one_hot(site: Site, indices: Tensor, depth: AnyArray, values: Tensor, axis: int = -1) -> Tensor:
    count = integers(depth)[0]
    classes = indices.astype("int32")
    is_on = ops.one_hot(ops.where(classes < 0, classes + count, classes), count, mode="clip")
    return ops.where(ops.moveaxis(is_on, -1, axis), values[1], values[0])


@RULES.define("TopK", known=[1])
def _top_k(site: Site, x: Tensor, k: Numbers, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    return [*ops.topk(x, integers(k)[0], axis, bool(largest))]


@RULES.define("ReverseSequence")
def _reverse_sequence(site: Site, x: Tensor, lengths: Tensor, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    require({batch_axis, time_axis} == {0, 1}, "its batch and time axes must be the first two")
    require_axis(x.shape, 1)
    by_time = ops.moveaxis(x, time_axis, 0)
    steps = ops.arange(site.graph, len(by_time))[:, None]
    sources = ops.where(steps < lengths, lengths - 1 - steps, steps)
    return ops.moveaxis(ops.gather_nd(by_time, [sources, ops.arange(site.graph, x.shape[batch_axis])]), 0, time_axis)
