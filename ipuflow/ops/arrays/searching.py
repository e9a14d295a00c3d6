"""Operators that find their positions in the data."""

from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.types import broadcast
from ipuflow.ops import reductions
from ipuflow.ops.arguments import check_choice
from ipuflow.ops.elementwise import where
from ipuflow.ops.indexing import take
from ipuflow.ops.movement import broadcast_to, reshape, reshaped
from ipuflow.ops.operands import checked_tensor, converted, exact_integers, operands
from ipuflow.ops.operator import operator
from ipuflow.ops.ufuncs import bitwise_and, bitwise_or, equal, less, less_equal, not_equal, subtract
from ipuflow.target.dtypes import DTYPES, NUMBERS


@operator(NUMBERS)
def searchsorted(a: V, v: V, side: str = "left") -> V:
    """For each of v, how many of the sorted `a` are less, or with side="right" are not greater. If `a` has several
    axes, each of its rows is for the same row of v. Every pair is compared, so `a` should be short."""
    check_choice("searchsorted", "side", side, "left", "right")
    a, v = operands("searchsorted", a, v, dtypes=NUMBERS)
    if not a.shape or a.shape[:-1] not in ((), v.shape[:-1]):
        raise graph_error(f"searchsorted needs a vector, or a row for each row of shape {v.shape}, not shape {a.shape}")
    # The values are the many, so they keep their last axis, along which lines run.
    boundaries = reshaped(a, (*a.shape, 1))
    values = reshaped(v, (*v.shape[:-1], 1, *(v.shape[-1:] or (1,))))
    is_nan = not_equal(values, values)  # which sorts last
    if side == "left":
        is_before = bitwise_or(less(boundaries, values), bitwise_and(is_nan, equal(boundaries, boundaries)))
    else:
        is_before = bitwise_or(less_equal(boundaries, values), is_nan)
    return reshape(reductions.sum(is_before, -2), v.shape)


@operator(DTYPES)
def masked_scatter(x: V, mask: V, source: V) -> V:
    """x with the first elements of `source`, in order, where the mask is true. Too few of them are an error."""
    x, source = operands("masked_scatter", x, source, dtypes=DTYPES)
    mask = converted(checked_tensor("masked_scatter", mask), "bool")
    if broadcast(mask.shape, x.shape) != x.shape:
        raise graph_error(f"masked_scatter needs a mask that broadcasts to {x.shape}, not shape {mask.shape}")
    mask = broadcast_to(mask, x.shape)
    with exact_integers(False):
        positions = subtract(reshape(reductions.cumsum(mask), x.shape), 1)
    return where(mask, take(source, positions), x)
