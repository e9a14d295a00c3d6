"""Reading and writing at positions that a tensor holds."""

import math
from collections.abc import Sequence

import numpy as np

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.torch.arrays import without_repeats
from ipuflow.importers.torch.rules.definition import Either, Operand, Rules, Site, sliced
from ipuflow.importers.torch.values import DEPENDS_ON_DATA
from ipuflow.ir.primitives.indexing import TAKE, Along
from ipuflow.ir.primitives.views import AUTOGRAD_FUNCTION
from ipuflow.ops.operands import emit
from ipuflow.ops.operator import operation

RULES = Rules()
_REDUCTIONS = {
    "add": "sum",
    "sum": "sum",
    "mean": "sum",
    "multiply": "prod",
    "prod": "prod",
    "amax": "max",
    "amin": "min",
}


def _from_start(indices: Either, size: int) -> Either:
    """Only a subscript counts negative indices from the end. For other operators they are made out of range."""
    if isinstance(indices, Tensor):
        return ops.where(indices < 0, indices - size, indices)
    require(indices.min() >= 0, f"it has the index {indices.min()}, which is out of range")
    return indices


def _take(x: Tensor, indices: Either, axis: int) -> Tensor:
    """Indices that are known often repeat, or count up as positions do, and then need no table."""
    if isinstance(indices, Tensor):
        return ops.take(x, indices, axis)
    axis %= x.ndim
    distinct = without_repeats(indices)
    first = int(distinct.flat[0])
    if 0 <= first <= x.shape[axis] - distinct.size and np.array_equal(distinct.flat, first + np.arange(distinct.size)):
        taken = sliced(x, axis, first, first + distinct.size)
    else:
        taken = ops.take(x, distinct, axis)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    return ops.broadcast_to(taken.reshape((*before, *distinct.shape, *after)), (*before, *indices.shape, *after))


@RULES.define("embedding", either=[1], only_moves=True)
def _embedding(
    site: Site, table: Tensor, indices: Either, padding: int = -1, by_frequency: bool = False, sparse: bool = False
) -> Tensor:
    indices = _from_start(indices, table.shape[0])
    if by_frequency:  # no rule divides the gradient by counts, so it is refused like a Function's
        table = emit(AUTOGRAD_FUNCTION, [table])
    if isinstance(indices, Tensor) and padding >= 0:
        with operation("take"):
            rows = emit(TAKE, [table, indices.astype("int32").reshape(-1)], Along(0, padding=padding))
            return rows.reshape(site.shape)
    rows = _take(table, indices, 0)
    if padding < 0 or padding not in indices:
        return rows
    return ops.where(site.tensor((indices == padding)[..., None], "bool"), ops.detach(rows), rows)


@RULES.define("index_select", either=[2], only_moves=True, needs_axis=True)
def _index_select(site: Site, x: Tensor, axis: int, indices: Either) -> Tensor:
    return _take(x, _from_start(indices, x.shape[axis]), axis)


@RULES.define("take", either=[1])
def _take_flat(site: Site, x: Tensor, indices: Either) -> Tensor:
    return ops.take(x, indices)


@RULES.define("put", either=[1], overflows=True)
def _put_flat(site: Site, x: Tensor, indices: Either, source: Tensor, accumulate: bool = False) -> Tensor:
    return ops.index_put(x.reshape(-1), [indices.reshape(-1)], source.reshape(-1), "sum" if accumulate else None)


@RULES.define("gather", either=[2], needs_axis=True)
def _gather(site: Site, x: Tensor, axis: int, indices: Either, sparse_grad: bool = False) -> Tensor:
    return ops.take_along_axis(x, _from_start(indices, x.shape[axis]), axis)


def _by_axis(entries: Sequence[Either | None]) -> dict[int, Either]:
    """The indices of a subscript. A mask that is known becomes an index for each of its axes."""
    expanded: list[Either | None] = []
    for entry in entries:
        if entry is not None and entry.dtype == bool:
            require(not isinstance(entry, Tensor), DEPENDS_ON_DATA)
            expanded += np.nonzero(entry)
        else:
            expanded.append(entry)
    return {axis: entry for axis, entry in enumerate(expanded) if entry is not None}


def _alike(site: Site, indices: list[Either]) -> list[Either]:
    """All arrays, or all tensors."""
    are_known = not any(isinstance(index, Tensor) for index in indices)
    return indices if are_known else [site.tensor(index, "int32") for index in indices]


def _place_of_result(axes: Sequence[int]) -> int:
    """The axes of the indices replace those that they index if those are adjacent, and otherwise come first."""
    return axes[0] if axes[-1] - axes[0] < len(axes) else 0


@RULES.define("index.Tensor", either=[1], only_moves=True, finds_shape=True)
def _index(site: Site, x: Tensor, entries: list[Either | None]) -> Tensor:
    indices = _by_axis(entries)
    axes = list(indices)
    require(all(index.size for index in indices.values()), "its result is empty")
    if len(axes) == 1:
        return _take(x, indices[axes[0]], axes[0])
    result = ops.gather_nd(ops.moveaxis(x, axes, range(len(axes))), _alike(site, list(indices.values())))
    rank = max(index.ndim for index in indices.values())
    place = _place_of_result(axes)
    return ops.moveaxis(result, range(rank), range(place, place + rank))


@RULES.define("masked_select", either=[1], finds_shape=True)
def _masked_select(site: Site, x: Tensor, mask: Either) -> Tensor:
    shape = np.broadcast_shapes(x.shape, mask.shape)
    require(not isinstance(mask, Tensor), DEPENDS_ON_DATA)
    return _index(site, ops.broadcast_to(x, shape).reshape(-1), [np.broadcast_to(mask, shape).ravel()])


@RULES.define("index_put", either=[1, 2], overflows=True)
def _index_put(site: Site, x: Tensor, entries: list[Either | None], values: Either, accumulate: bool = False) -> Tensor:
    if not values.size:
        return x
    new = site.tensor(values)
    given = [(axis, entry) for axis, entry in enumerate(entries) if entry is not None]
    first_axis, first = given[0]
    if len(given) == 1 and isinstance(first, Tensor) and first.dtype == bool:
        return _put_by_mask(x, first_axis, first, new, accumulate)

    indices = _by_axis(entries)
    axes = list(indices)
    if not all(index.size for index in indices.values()):
        return x
    counts = np.broadcast_shapes(*(index.shape for index in indices.values()))
    others = [size for axis, size in enumerate(x.shape) if axis not in indices]
    place = _place_of_result(axes)
    shape = (*others[:place], *counts, *others[place:])
    new = ops.broadcast_to(new.reshape(new.shape[max(0, new.ndim - len(shape)) :]), shape)
    new = ops.moveaxis(new, range(place, place + len(counts)), range(len(counts)))
    front = range(len(axes))
    result = ops.index_put(
        ops.moveaxis(x, axes, front), _alike(site, list(indices.values())), new, "sum" if accumulate else None
    )
    return ops.moveaxis(result, front, axes)


def _put_by_mask(x: Tensor, axis: int, mask: Tensor, new: Tensor, accumulate: bool) -> Tensor:
    """x[..., mask] = new. That has a fixed shape if every chosen place gets the same."""
    after = x.ndim - axis - mask.ndim
    shape = (1,) * (axis + 1 + after - new.ndim) + new.shape
    if shape[axis] > 1:
        require(axis == 0 and not accumulate, DEPENDS_ON_DATA)
        rows = ops.broadcast_to(new.reshape(shape), (shape[0], *x.shape[mask.ndim :]))
        return ops.masked_scatter(x, mask.reshape((*mask.shape, *[1] * after)), rows)
    new = new.reshape((*shape[:axis], *[1] * mask.ndim, *shape[axis + 1 :]))
    return ops.where(mask.reshape((*mask.shape, *[1] * after)), x + new if accumulate else new, x)


@RULES.define("masked_scatter", either=[2])
def _masked_scatter(site: Site, x: Tensor, mask: Tensor, source: Either) -> Tensor:
    return ops.masked_scatter(ops.broadcast_to(x, site.shape), mask, site.tensor(source)) if source.size else x


@RULES.define(
    "scatter.src scatter.value scatter.reduce scatter.value_reduce", either=[2], needs_axis=True, overflows=True
)
def _scatter(site: Site, x: Tensor, axis: int, indices: Either, source: Operand, reduce: str | None = None) -> Tensor:
    if not indices.size:
        return x
    if not isinstance(source, Tensor):
        source = ops.full(site.graph, (), source, site.dtype)
    return ops.scatter(x, _from_start(indices, x.shape[axis]), source, axis, reduce and _REDUCTIONS[reduce])


@RULES.define("scatter_add", either=[2], needs_axis=True, overflows=True)
def _scatter_add(site: Site, x: Tensor, axis: int, indices: Either, source: Tensor) -> Tensor:
    return _scatter(site, x, axis, indices, source, "sum")


@RULES.define("scatter_reduce", either=[2], needs_axis=True, overflows=True)
def _scatter_reduce(
    site: Site, x: Tensor, axis: int, indices: Either, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    if not include_self:  # what is written to starts from a value that changes nothing
        identities = {"sum": 0, "prod": 1}
        x = _scatter(site, x, axis, indices, identities.get(_REDUCTIONS[reduce], source))
    result = _scatter(site, x, axis, indices, source, reduce)
    if reduce != "mean":
        return result
    counts = _scatter(site, ops.full(site.graph, x.shape, int(include_self), site.dtype), axis, indices, 1, "sum")
    return (ops.floor_divide if site.dtype == "int32" else ops.divide)(result, ops.maximum(counts, 1))


@RULES.define("index_reduce", either=[2], needs_axis=True, overflows=True)
def _index_reduce(
    site: Site, x: Tensor, axis: int, indices: Either, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    along = indices.reshape((-1, *[1] * (x.ndim - 1 - axis % x.ndim)))
    spread = (
        ops.broadcast_to(along, source.shape) if isinstance(along, Tensor) else np.broadcast_to(along, source.shape)
    )
    return _scatter_reduce(site, x, axis, spread, source, reduce, include_self)


@RULES.define("one_hot")
def _one_hot(site: Site, indices: Tensor, classes: int = -1) -> Tensor:
    return ops.one_hot(indices, classes)


@RULES.define("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    site: Site,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding: int = -1,
) -> list[Tensor]:
    """Each row is scattered to its bag. Padding, and what follows the last offset, go to a spare one."""
    count, width = site.shape
    rows = ops.take(table, _from_start(indices, table.shape[0]), 0)
    rows = rows if weights is None else rows * weights[:, None]
    bags = ops.searchsorted(offsets, ops.arange(site.graph, indices.size), side="right") - 1
    bags = ops.broadcast_to(ops.where(indices == padding, count, bags)[:, None], rows.shape)
    empty = ops.zeros(site.graph, (count + 1, width), site.dtype)
    reduce = ("sum", "mean", "amax")[mode]
    return [_scatter_reduce(site, empty, 0, bags, rows, reduce, include_self=False)[:count]]


@RULES.define("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    site: Site,
    boundaries: Tensor,
    values: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    if sorter is not None:
        boundaries = ops.take_along_axis(boundaries, sorter, -1)
    if not isinstance(values, Tensor):
        values = ops.full(site.graph, (math.prod(site.shape),), values)
    return ops.searchsorted(boundaries, values, side or ("right" if right else "left"))


@RULES.define("bucketize")
def _bucketize(site: Site, values: Operand, boundaries: Tensor, out_int32: bool = False, right: bool = False) -> Tensor:
    return _searchsorted(site, boundaries, values, right=right)
