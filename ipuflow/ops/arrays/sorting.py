"""Sorting. It is stable, and NaN counts as greater than every number."""

from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives.sorting import ARGSORT, SORT, Sort
from ipuflow.ops.arguments import axis_of, flag, whole
from ipuflow.ops.arrays.arranging import moveaxis
from ipuflow.ops.arrays.positions import take_along_axis
from ipuflow.ops.movement import reshape, sliced
from ipuflow.ops.operands import checked_tensor, converted, emit
from ipuflow.ops.operator import operator
from ipuflow.ops.reductions import accumulator
from ipuflow.target.dtypes import DTYPES


def _along(primitive: Primitive, x: V, axis: int | None, descending: bool) -> V:
    x = checked_tensor(primitive.name, x)
    if axis is None:
        x = reshape(x, -1)
    axis = axis_of(primitive.name, x.shape, axis or 0)
    options = Sort(flag("descending", descending))
    return moveaxis(emit(primitive, [accumulator(moveaxis(x, axis, -1))], options), -1, axis)


@operator(DTYPES)
def sort(x: V, axis: int | None = -1, descending: bool = False) -> V:
    """The elements in order along an axis, or of the flattened tensor. NaN counts as the greatest."""
    return converted(_along(SORT, x, axis, descending), x.dtype.name)


@operator(DTYPES)
def argsort(x: V, axis: int | None = -1, descending: bool = False) -> V:
    """The positions from which `sort` takes its elements. Equal ones keep their order."""
    return _along(ARGSORT, x, axis, descending)


@operator(DTYPES)
def topk(x: V, k: int, axis: int = -1, largest: bool = True) -> tuple[V, V]:
    """The k greatest elements along an axis, or the k least, in order; and then their positions."""
    axis = axis_of("topk", checked_tensor("topk", x).shape, axis)
    if whole("topk", "k", k, least=1) > x.shape[axis]:
        raise graph_error(f"topk cannot take {k} of the {x.shape[axis]} entries along axis {axis}; use a smaller k")
    positions = sliced(argsort(x, axis, descending=largest), axis, range(k))
    return take_along_axis(x, positions, axis), positions
