"""Tensors that the chip makes from nothing."""

from collections.abc import Sequence
from typing import Protocol

from numpy.typing import DTypeLike

from ipuflow.ir.builder import Builder, V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives.creation import IOTA, NORMAL, UNIFORM, Iota, Random
from ipuflow.ops.arguments import check_choice, checked_dtype, checked_shape, is_number, whole
from ipuflow.ops.operands import common_dtype, constant, converted
from ipuflow.ops.operator import operator
from ipuflow.ops.ufuncs import add, multiply
from ipuflow.target.dtypes import DTYPES, FLOATS


class GraphOf(Protocol[V]):
    """A `Graph`, as far as an operator needs to know one."""

    @property
    def builder(self) -> Builder[V]: ...


def builder_of(op: str, graph: GraphOf[V]) -> Builder[V]:
    if not hasattr(graph, "builder") or hasattr(graph, "shape"):
        raise graph_error(f"{op} needs the graph as its first argument, as in ipu.ops.{op}(g, ...)")
    return graph.builder


def iota(builder: Builder[V], size: int, axis: int = -1) -> V:
    """0 to size - 1 along an axis, counted from the end."""
    return builder.emit(IOTA, (), Iota(size, axis))


@operator(DTYPES)
def full(graph: GraphOf[V], shape: Sequence[int], fill_value: float, dtype: DTypeLike | None = None) -> V:
    """One value throughout. Unless `dtype` says otherwise, a Python float gives float32 and an int int32."""
    name = common_dtype(fill_value) if dtype is None else checked_dtype("full", dtype)
    return constant(builder_of("full", graph), fill_value, name, checked_shape("full", shape))


@operator(DTYPES)
def zeros(graph: GraphOf[V], shape: Sequence[int], dtype: DTypeLike = "float32") -> V:
    """0 throughout."""
    return constant(builder_of("zeros", graph), 0, checked_dtype("zeros", dtype), checked_shape("zeros", shape))


@operator(("int32",))
def arange(graph: GraphOf[V], start: int, stop: int | None = None, step: int = 1, dtype: DTypeLike = "int32") -> V:
    """The whole numbers of `range(start, stop, step)`."""
    if stop is None:
        start, stop = 0, start
    start, stop = (whole("arange", "a limit", limit) for limit in (start, stop))
    step = whole("arange", "step", step)
    if step == 0 or not range(start, stop, step):
        raise graph_error(f"arange from {start} to {stop} by {step} is empty; a tensor has at least one element")
    values = range(start, stop, step)
    if not all(-(2**31) <= end < 2**31 for end in (values[0], values[-1])):
        raise graph_error(f"arange from {start} to {stop} goes beyond int32; count from 0, and scale it as floats")

    counted = iota(builder_of("arange", graph), len(values))
    if step != 1:
        counted = multiply(counted, step)
    if start != 0:
        counted = add(counted, start)
    return converted(counted, checked_dtype("arange", dtype))


def _random(primitive: Primitive, graph: GraphOf[V], shape: Sequence[int], dtype: DTypeLike, **limits: object) -> V:
    op = primitive.name
    if is_number(dtype):
        raise graph_error(f"the third argument of {op} is its dtype; give {' and '.join(limits)} as keywords")
    if not all(map(is_number, limits.values())):
        raise graph_error(f"{op} needs numbers as {' and '.join(limits)}; scale its result by a tensor instead")
    name = checked_dtype(op, dtype)
    check_choice(op, "dtype", name, *FLOATS)
    return builder_of(op, graph).emit(primitive, (), Random(checked_shape(op, shape), name))


def _rescaled(x: V, scale: float, offset: float) -> V:
    if (scale, offset) == (1, 0):
        return x
    return converted(add(multiply(converted(x, "float32"), scale), offset), x.dtype.name)


@operator()
def uniform(
    graph: GraphOf[V], size: Sequence[int], dtype: DTypeLike = "float32", low: float = 0.0, high: float = 1.0
) -> V:
    """Random numbers from `low` up to `high`. They are new in every call and in every pass of a loop."""
    return _rescaled(_random(UNIFORM, graph, size, dtype, low=low, high=high), high - low, low)


@operator()
def normal(
    graph: GraphOf[V], size: Sequence[int], dtype: DTypeLike = "float32", loc: float = 0.0, scale: float = 1.0
) -> V:
    """Normally distributed random numbers. They are new in every call and in every pass of a loop."""
    return _rescaled(_random(NORMAL, graph, size, dtype, loc=loc, scale=scale), scale, loc)
