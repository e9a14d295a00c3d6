"""The gradients of reductions, running sums and sorting, and of what replicas compute together."""

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.collectives import AllGather, Combine
from ipuflow.ir.primitives.reductions import Cumsum, Reduce
from ipuflow.ir.primitives.sorting import Sort
from ipuflow.ops.creation import iota
from ipuflow.ops.movement import pad_axis


def sum_gradient(options: Reduce, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return dy


def is_first(is_extreme: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Of the elements that are true, only the first along these axes, in row-major order."""
    first, *others = axes
    position = iota(is_extreme.builder, is_extreme.shape[first], first - is_extreme.ndim)
    for axis in others:
        size = is_extreme.shape[axis]
        position = position * size + iota(is_extreme.builder, size, axis - is_extreme.ndim)
    return position == ops.min(ops.where(is_extreme, position, position.size), axes, keepdims=True)


def _of_extreme(options: Reduce, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    is_extreme = (x == y) | ops.isnan(x)
    if options.first_wins:
        return ops.where(is_first(is_extreme, options.axes), dy, 0)
    return ops.where(is_extreme, dy / ops.sum(is_extreme.astype("float32"), options.axes, keepdims=True), 0)


max_gradient = min_gradient = _of_extreme


def cumsum_gradient(options: Cumsum, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return ops.flip(ops.cumsum(ops.flip(dy, options.axis), options.axis), options.axis)


def sort_gradient(options: Sort, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    places = ops.argsort(ops.argsort(x, descending=options.descending))  # to which the elements have gone
    return ops.take_along_axis(pad_axis(dy, -1, 0, x.shape[-1] - dy.shape[-1]), places)


def all_reduce_gradient(options: Combine, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Each replica gets the gradient of the sum of all the replicas' results."""
    if options.op in ("sum", "mean"):
        return ops.all_reduce(dy, options.op)
    is_extreme = x == y
    return ops.where(is_extreme, ops.all_reduce(dy) / ops.all_reduce(is_extreme.astype("float32")), 0)


def all_gather_gradient(options: AllGather, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return ops.reduce_scatter(dy)


def reduce_scatter_gradient(options: Combine, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    replicas = x.shape[0]
    by_rows = ops.all_gather(dy, replicas)
    if options.op in ("sum", "mean"):
        return by_rows if options.op == "sum" else by_rows / replicas
    is_extreme = x == ops.all_gather(y, replicas)
    return ops.where(is_extreme, by_rows / ops.all_reduce(is_extreme.astype("float32")), 0)
