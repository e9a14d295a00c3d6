"""`Graph` and `Tensor`: what a user's file builds."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import DTypeLike

from ipuflow.arrays import AnyArray
from ipuflow.callers import user_line
from ipuflow.errors import Error
from ipuflow.graph.nodes import STAMPS, Computation, Node, Shape, drop_unused
from ipuflow.tensors import FLOATS

MAX_AXES = 8
MAX_NODES = 20_000


class GraphError(Error):
    """A graph is wrong."""


def mistake(message: str) -> GraphError:
    return GraphError(f"{user_line()}: {message}")


@runtime_checkable
class LazyArray(Protocol):
    """An artifact, as far as a graph needs to know one."""

    def _as_array(self) -> "LazyArray": ...

    def _array_type(self) -> tuple[Shape, str] | None: ...


@dataclass(frozen=True)
class Snapshot:
    """A finished graph: what is compiled, and beside it the data and the source line of each node."""

    computation: Computation
    parameters: dict[str, AnyArray | LazyArray]
    sources: tuple[str, ...]


class Graph:
    """A computation on tensors of fixed shapes."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._sources: list[str] = []
        self._outputs: dict[str, int] = {}
        self._parameters: dict[str, AnyArray | LazyArray] = {}
        self._claimed: dict[str, str] = {}  # where each name was given

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> "Tensor":
        """A tensor that the host sends on every call."""
        return self._from_host("input", name, shape, dtype)

    def parameter(self, name: str, value: AnyArray | LazyArray) -> "Tensor":
        """A tensor that the host sends once. Its value is no part of the compiled program.

        An artifact is computed now, unless it is cached, since the graph needs its shape.
        """
        if isinstance(value, LazyArray):
            value = value._as_array()
            described: Any = value._array_type()
        else:
            described = isinstance(value, np.ndarray | np.generic) and (value.shape, value.dtype)
        if not described:
            raise mistake(f'parameter "{name}" must be a NumPy array, or an artifact that gives one, not {value!r:.40}')
        tensor = self._from_host("parameter", name, *described)
        self._parameters[name] = value if isinstance(value, LazyArray) else np.array(value, dtype=tensor.dtype)
        return tensor

    def output(self, name: str, tensor: "Tensor") -> None:
        """Have the host fetch `tensor` at the end of every call."""
        if not isinstance(tensor, Tensor) or tensor._graph is not self:
            raise mistake(f'output "{name}" must be a tensor of this graph')
        self._claim(name)
        self._outputs[name] = tensor._index

    def _claim(self, name: str) -> None:
        if not isinstance(name, str) or not name or not name.isprintable() or name == STAMPS:
            raise mistake(f"{name!r} cannot be a name; use some other printable text")
        if name in self._claimed:
            raise mistake(f'the name "{name}" is already used at {self._claimed[name]}; choose another')
        self._claimed[name] = user_line()

    def _from_host(self, op: str, name: str, shape: Any, dtype: Any) -> "Tensor":
        try:
            sizes = tuple(map(operator.index, [shape] if isinstance(shape, int) else shape))
        except TypeError:
            raise mistake(f'the shape of {op} "{name}" must be a tuple of integers, not {shape!r}') from None
        if len(sizes) > MAX_AXES or min(sizes, default=1) < 1:
            raise mistake(f'{op} "{name}" has shape {sizes}; a shape has up to {MAX_AXES} sizes, each at least 1')
        try:
            type_name = np.dtype(dtype).name
        except TypeError:
            type_name = repr(dtype)
        if type_name not in FLOATS:
            fix = "use .astype(np.float32) or .astype(np.float16)"
            raise mistake(f'{op} "{name}" is {type_name}, but a tensor is float16 or float32; {fix}')
        self._claim(name)
        return self._add(Node(op, (), sizes, type_name, {"name": name}))

    def _add(self, node: Node) -> "Tensor":
        if len(self._nodes) == MAX_NODES:
            raise mistake(f"a graph may have at most {MAX_NODES:,} nodes; split this one")
        self._nodes.append(node)
        self._sources.append(user_line())
        return Tensor(self, len(self._nodes) - 1)

    def _snapshot(self) -> Snapshot:
        if not self._outputs:
            raise mistake('the graph has no output; add one with g.output("name", tensor)')
        computation, kept = drop_unused(Computation(tuple(self._nodes), dict(self._outputs)))
        return Snapshot(computation, dict(self._parameters), tuple(self._sources[index] for index in kept))


class Tensor:
    """A value in a graph. It takes `+` and `@`, with NumPy's broadcasting."""

    __array_ufunc__ = None  # so that NumPy leaves `array + tensor` to us

    def __init__(self, graph: Graph, index: int) -> None:
        self._graph, self._index = graph, index

    @property
    def shape(self) -> Shape:
        return self._graph._nodes[self._index].shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._graph._nodes[self._index].dtype)

    def __repr__(self) -> str:
        return f"Tensor({self._graph._nodes[self._index]}, {self.shape}, {self.dtype})"

    def __add__(self, other: "Tensor | float") -> "Tensor":
        from ipuflow.ops import add

        return add(self, other)

    def __radd__(self, other: float) -> "Tensor":
        return self + other

    def __matmul__(self, other: "Tensor") -> "Tensor":
        from ipuflow.ops import matmul

        return matmul(self, other)

    def __rmatmul__(self, other: "Tensor") -> "Tensor":
        return Tensor.__matmul__(other, self)
