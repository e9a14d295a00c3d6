"""Operators across the replicas of a graph, which `Pipeline(g, replicas=R)` makes. Without replicas, R is 1."""

from typing import cast

from ipuflow.base.arguments import whole_number
from ipuflow.formats.cards.wiring import MOST_CARDS
from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.collectives import ALL_GATHER, ALL_REDUCE, REDUCE_SCATTER, REPLICA_INDEX, AllGather, Combine
from ipuflow.ops.arguments import check_choice, checked_shape
from ipuflow.ops.creation import GraphOf, builder_of
from ipuflow.ops.operands import checked_tensor, emit, operands
from ipuflow.ops.operator import Deferring, operator
from ipuflow.target.dtypes import FLOATS, WIDE_NUMBERS


def _combinable(name: str, x: V, op: str) -> V:
    """x in the dtype that the reduction of that name would give."""
    check_choice(name, "op", op, "sum", "mean", "max", "min")
    if op in ("max", "min"):
        return checked_tensor(name, x)
    (x,) = operands(name, x, dtypes=FLOATS if op == "mean" else WIDE_NUMBERS)
    return x


@operator(WIDE_NUMBERS)
def all_reduce(x: V, op: str = "sum") -> V:
    """The "sum", "mean", "max" or "min" of all the replicas' x, by element. Every replica gets the same bytes."""
    return emit(ALL_REDUCE, [_combinable("all_reduce", x, op)], Combine(op))


@operator(WIDE_NUMBERS)
def all_gather(x: V, replicas: int | None = None) -> V:
    """All the replicas' x, in order, along a new first axis.

    The length of that axis is known only when the pipeline is made. Until then the result can be given to operators,
    to `g.output` and to `g.update`, but has no `shape`. For any other use, give the number as `replicas`.
    """
    checked_tensor("all_gather", x)
    if replicas is None:
        return cast(V, cast(Deferring, x.builder).defer(lambda x: all_gather(x, x.builder.replicas), (x,), {}))
    replicas = whole_number("all_gather's replicas", replicas, range(1, MOST_CARDS + 1), error=graph_error)
    checked_shape("the result of all_gather", (replicas, *x.shape))
    return emit(ALL_GATHER, [x], AllGather(replicas))


@operator(WIDE_NUMBERS)
def reduce_scatter(x: V, op: str = "sum") -> V:
    """For replica r, row r of `all_reduce(x, op)`. The first axis of x must have a row for each replica."""
    return emit(REDUCE_SCATTER, [_combinable("reduce_scatter", x, op)], Combine(op))


@operator(("int32",))
def replica_index(graph: GraphOf[V]) -> V:
    """The number of the replica, from 0, as a scalar."""
    return builder_of("replica_index", graph).emit(REPLICA_INDEX)
