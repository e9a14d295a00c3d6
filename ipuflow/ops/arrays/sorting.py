"""Sorting. It is stable, and NaN counts as greater than every number."""

from typing import Generic, NamedTuple

from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.sorting import ARGSORT, SORT, Sort
from ipuflow.ops.arguments import axis_of, flag, whole
from ipuflow.ops.arrays.arranging import moveaxis
from ipuflow.ops.movement import reshape
from ipuflow.ops.operands import checked_tensor, converted, emit
from ipuflow.ops.operator import operator
from ipuflow.ops.reductions import accumulator
from ipuflow.target.dtypes import DTYPES


class SortResult(NamedTuple, Generic[V]):
    values: V
    indices: V


def _sorted(op: str, x: V, axis: int | None, options: Sort) -> SortResult[V]:
    """The values and their positions. The one that is not used is dropped, with any work that only it needs."""
    x = checked_tensor(op, x)
    if axis is None:
        x = reshape(x, -1)
    axis = axis_of(op, x.shape, 0 if axis is None else axis)
    rows = accumulator(moveaxis(x, axis, -1))
    values, positions = (moveaxis(emit(primitive, [rows], options), -1, axis) for primitive in (SORT, ARGSORT))
    return SortResult(converted(values, x.dtype.name), positions)


@operator(DTYPES)
def sort(x: V, axis: int | None = -1, descending: bool = False) -> V:
    """The elements in order along an axis, or of the flattened tensor. NaN counts as the greatest."""
    return _sorted("sort", x, axis, Sort(flag("descending", descending))).values


@operator(DTYPES)
def argsort(x: V, axis: int | None = -1, descending: bool = False) -> V:
    """The positions from which `sort` takes its elements. Equal ones keep their order."""
    return _sorted("argsort", x, axis, Sort(flag("descending", descending))).indices


@operator(DTYPES)
def topk(x: V, k: int, axis: int = -1, largest: bool = True) -> SortResult[V]:
    """The k greatest `values` along an axis, or the k least, in order; and then their `indices`."""
    axis = axis_of("topk", checked_tensor("topk", x).shape, axis)
    k = whole("topk", "k", k, least=1)
    if k > x.shape[axis]:
        raise graph_error(f"topk cannot take {k} of the {x.shape[axis]} entries along axis {axis}; use a smaller k")
    return _sorted("topk", x, axis, Sort(flag("largest", largest), k if k < x.shape[axis] else None))
