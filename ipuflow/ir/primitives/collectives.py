"""What the replicas of a graph compute together. A pipeline expands these, so the compiler never sees them.

The references are for a graph with one replica.
"""

from dataclasses import dataclass

from ipuflow.ir.primitive import Primitive, require
from ipuflow.ir.types import TensorType


@dataclass(frozen=True)
class Combine:
    op: str  # "sum", "mean", "max" or "min"


@dataclass(frozen=True)
class AllGather:
    replicas: int


def _infer_all_gather(options: AllGather, x: TensorType) -> TensorType:
    return TensorType((options.replicas, *x.shape), x.dtype)


def _infer_reduce_scatter(options: Combine, x: TensorType) -> TensorType:
    require(x.shape, "reduce_scatter needs a first axis, with a row for each replica; for a scalar, use all_reduce")
    return TensorType(x.shape[1:], x.dtype)


ALL_REDUCE = Primitive(
    "all_reduce", lambda options, x: x, Combine, reference=lambda options, x: x, gradient="all_reduce_gradient"
)
ALL_GATHER = Primitive("all_gather", _infer_all_gather, AllGather, gradient="all_gather_gradient")
REDUCE_SCATTER = Primitive("reduce_scatter", _infer_reduce_scatter, Combine, gradient="reduce_scatter_gradient")
REPLICA_INDEX = Primitive("replica_index", lambda options: TensorType((), "int32"), reference=lambda options: 0)
COLLECTIVES = (ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, REPLICA_INDEX)
