"""What the definitions of operators share."""

import numbers
from collections.abc import Callable
from typing import ParamSpec

import numpy as np

from ipuflow.arrays import AnyArray
from ipuflow.graph.graph import Tensor, mistake
from ipuflow.graph.nodes import Node, Shape
from ipuflow.tensors import saturate

_Parameters = ParamSpec("_Parameters")

# By operator: what it means, given float64 arrays and the node's options. It shares no code with the kernels.
REFERENCES: dict[str, Callable[..., AnyArray]] = {
    "constant": lambda value: np.asarray(value),
    "cast": lambda x: x,
}


def operator(
    reference: Callable[..., AnyArray],
) -> Callable[[Callable[_Parameters, Tensor]], Callable[_Parameters, Tensor]]:
    def define(function: Callable[_Parameters, Tensor]) -> Callable[_Parameters, Tensor]:
        REFERENCES[function.__name__] = reference
        return function

    return define


def node(
    op: str, inputs: list[Tensor], shape: Shape, dtype: str | None = None, **options: str | float | bool
) -> Tensor:
    indices = tuple(tensor._index for tensor in inputs)
    return inputs[0]._graph._add(Node(op, indices, shape, dtype or inputs[0].dtype.name, options))


def operands(op: str, *values: object, scalars: bool = False) -> list[Tensor]:
    """Tensors of one dtype: mixed floats give float32, and a number takes the dtype of the tensors."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    for value in values:
        if not isinstance(value, Tensor) and not (scalars and tensors and isinstance(value, numbers.Real)):
            fix = "; give an array to the graph with g.parameter or g.input" if isinstance(value, np.ndarray) else ""
            raise mistake(f"{op} needs a tensor here, not a {type(value).__name__}{fix}")
    graph, dtype = tensors[0]._graph, np.result_type(*(tensor.dtype for tensor in tensors)).name
    if any(tensor._graph is not graph for tensor in tensors):
        raise mistake(f"{op} is given tensors of two different graphs; build both on one")

    def converted(value: object) -> Tensor:
        if isinstance(value, Tensor):
            return value if value.dtype == dtype else node("cast", [value], value.shape, dtype)
        rounded = float(saturate(np.asarray(value, dtype=np.float64), dtype))
        return graph._add(Node("constant", (), (), dtype, {"value": rounded}))

    return [converted(value) for value in values]


def broadcast(first: Shape, second: Shape) -> Shape | None:
    rank = max(len(first), len(second))
    pairs = list(zip(*((1,) * (rank - len(shape)) + shape for shape in (first, second)), strict=True))
    return tuple(map(max, pairs)) if all(a == b or 1 in (a, b) for a, b in pairs) else None


def check_choice(op: str, name: str, value: object, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise mistake(f"{op} takes {name}={' or '.join(map(repr, choices))}, not {value!r}")
