"""Tensors that the chip makes from nothing."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from ipuflow.graph.graph import Graph, checked_dtype, checked_shape
from ipuflow.graph.mistakes import mistake
from ipuflow.graph.nodes import Node
from ipuflow.graph.tensor import Tensor
from ipuflow.ops.definition import (
    REFERENCES,
    check_choice,
    common_dtype,
    constant,
    converted,
    is_number,
    operator,
    whole,
)
from ipuflow.target.dtypes import DTYPES, FLOATS

REFERENCES["iota"] = lambda size, axis: np.arange(size).reshape(size, *[1] * (-1 - axis))


def _graph(op: str, graph: object) -> Graph:
    if not isinstance(graph, Graph):
        raise mistake(f"{op} needs the graph as its first argument, as in ipu.ops.{op}(g, ...)")
    return graph


def iota(graph: Graph, size: int, axis: int = -1) -> Tensor:
    """0 to size - 1 along an axis, counted from the end."""
    return graph._add(Node("iota", (), (size, *[1] * (-1 - axis)), "int32", {"size": size, "axis": axis}))


@operator(lambda graph, *rest: np.full(*rest), DTYPES, lambda x: (Graph, x.shape, 3, x.dtype))
def full(graph: Graph, shape: Sequence[int], fill_value: float, dtype: DTypeLike | None = None) -> Tensor:
    """One value throughout. Unless `dtype` says otherwise, a Python float gives float32 and an int int32."""
    name = common_dtype(fill_value) if dtype is None else checked_dtype("full", dtype)
    return constant(_graph("full", graph), fill_value, name, checked_shape("full", shape))


@operator(lambda graph, *rest: np.zeros(*rest), DTYPES, lambda x: (Graph, x.shape, x.dtype))
def zeros(graph: Graph, shape: Sequence[int], dtype: DTypeLike = "float32") -> Tensor:
    """0 throughout."""
    return full(_graph("zeros", graph), shape, 0, dtype)


@operator(lambda graph, *rest: np.arange(*rest), ("int32",), lambda x: (Graph, 5, 5 + 3 * x.size, 3))
def arange(graph: Graph, start: int, stop: int | None = None, step: int = 1, dtype: DTypeLike = "int32") -> Tensor:
    """The whole numbers of `range(start, stop, step)`."""
    limits = [whole("arange", "a limit", each) for each in ((0, start) if stop is None else (start, stop))]
    if not whole("arange", "step", step) or not (values := range(limits[0], limits[1], step)):
        raise mistake(f"arange from {limits[0]} to {limits[1]} by {step} is empty; a tensor has at least one element")
    if not all(-(2**31) <= each < 2**31 for each in (values[0], values[-1])):
        raise mistake(f"arange from {limits[0]} to {limits[1]} goes beyond int32; count from 0, and scale it as floats")
    counted = iota(_graph("arange", graph), len(values))
    counted = counted if values.step == 1 else counted * values.step
    return converted(counted + values.start if values.start else counted, checked_dtype("arange", dtype))


def _random(op: str, graph: Graph, shape: Sequence[int], dtype: DTypeLike, **limits: object) -> Tensor:
    if is_number(dtype):
        raise mistake(f"the third argument of {op} is its dtype; give {' and '.join(limits)} as keywords")
    if not all(map(is_number, limits.values())):
        raise mistake(f"{op} needs numbers as {' and '.join(limits)}; scale its result by a tensor instead")
    check_choice(op, "dtype", name := checked_dtype(op, dtype), *FLOATS)
    return _graph(op, graph)._add(Node(op, (), checked_shape(op, shape), name))


@operator(None)
def uniform(
    graph: Graph, size: Sequence[int], dtype: DTypeLike = "float32", low: float = 0.0, high: float = 1.0
) -> Tensor:
    """Random numbers from `low` up to `high`. They are new in every call and in every pass of a loop."""
    drawn = _random("uniform", graph, size, dtype, low=low, high=high)
    return drawn if (low, high) == (0, 1) else converted(drawn.astype("float32") * (high - low) + low, drawn.dtype.name)


@operator(None)
def normal(
    graph: Graph, size: Sequence[int], dtype: DTypeLike = "float32", loc: float = 0.0, scale: float = 1.0
) -> Tensor:
    """Normally distributed random numbers. They are new in every call and in every pass of a loop."""
    drawn = _random("normal", graph, size, dtype, loc=loc, scale=scale)
    return drawn if (loc, scale) == (0, 1) else converted(drawn.astype("float32") * scale + loc, drawn.dtype.name)
