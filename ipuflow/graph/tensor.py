"""`Tensor`: a value in a graph, and the Python operators that stand for `ipu.ops`."""

import importlib
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ipuflow.graph.mistakes import NoSuchAttributeError, mistake
from ipuflow.graph.nodes import Node, Shape

if TYPE_CHECKING:
    from ipuflow.graph.graph import Graph

Operand: TypeAlias = "Tensor | float"

_NOT_FOR_NUMPY = "NumPy cannot work on a tensor, which has no value yet; use the function of that name in ipu.ops"


def _apply(name: str, *arguments: object, module: str = "ipuflow.ops") -> "Tensor":
    """The operators are defined on tensors, so they are imported late."""
    result: Tensor = getattr(importlib.import_module(module), name)(*arguments)
    return result


def _operators() -> list[str]:
    names: list[str] = importlib.import_module("ipuflow.ops").__all__
    return names


def _unary(name: str) -> Callable[["Tensor"], "Tensor"]:
    return lambda self: _apply(name, self)


def _binary(name: str) -> Callable[["Tensor", Operand], "Tensor"]:
    return lambda self, other: _apply(name, self, other)


def _both_ways(name: str) -> tuple[Callable[["Tensor", Operand], "Tensor"], Callable[["Tensor", Operand], "Tensor"]]:
    return _binary(name), lambda self, other: _apply(name, other, self)


class Tensor:
    """A value in a graph. It takes Python's operators and indexing, as a NumPy array does."""

    def __init__(self, graph: "Graph", index: int) -> None:
        self._graph, self._index = graph, index

    @property
    def _node(self) -> Node:
        return self._graph._nodes[self._index]

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._node.dtype)

    @property
    def T(self) -> "Tensor":  # noqa: N802
        return _apply("transpose", self)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        return _apply("cast", self, dtype)

    def reshape(self, *shape: Any) -> "Tensor":
        return _apply("reshape", self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> "Tensor":
        return _apply("transpose", self, axes[0] if len(axes) == 1 else axes or None)

    def __getitem__(self, key: object) -> "Tensor":
        return _apply("subscript", self, key, module="ipuflow.ops.indexing")

    def __setitem__(self, key: object, value: object) -> None:
        raise mistake("a tensor cannot be changed; make a new one with ipu.ops.dynamic_update, where or concatenate")

    def __len__(self) -> int:
        if not self.shape:
            raise mistake("a tensor with no axes has no length, and cannot be iterated over; use it as it is")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[index] for index in range(len(self)))

    def __pos__(self) -> "Tensor":
        return self

    def __bool__(self) -> bool:
        raise mistake(
            "a tensor has no value until the program runs, so Python cannot branch on it; "
            "use ipu.ops.where, g.cond or g.while_loop, and & or | rather than `and` or `or`"
        )

    def __array__(self, dtype: object = None, copy: object = None) -> Any:
        raise mistake(_NOT_FOR_NUMPY)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object) -> "Tensor":
        """How `np.float32(2) * x` and `np.exp(x)` arrive. NumPy may have made a scalar into an array of no axes."""
        name = ufunc.__name__.replace("absolute", "abs")
        if method != "__call__" or keywords or name not in _operators():
            raise mistake(_NOT_FOR_NUMPY)
        return _apply(name, *(each[()] if isinstance(each, np.ndarray) else each for each in inputs))

    def __float__(self) -> NoReturn:
        raise mistake("a tensor has no value until the program runs; use ipu.ops on it, or fetch it with g.output")

    __int__ = __float__

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_"):
                raise AttributeError(name)
            fix = f"use ipu.ops.{name}(x)" if name in _operators() else "docs/operators.md lists what tensors can do"
            raise mistake(f'a tensor has no "{name}"; {fix}', NoSuchAttributeError)

    def __repr__(self) -> str:
        return f"Tensor({self._node}, {self.shape}, {self.dtype})"

    __neg__, __abs__, __invert__ = _unary("negative"), _unary("abs"), _unary("invert")
    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__
