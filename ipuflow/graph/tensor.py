"""`Tensor`: a value in a graph, with the Python operators that stand for `ipu.ops`."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ipuflow import ops
from ipuflow.ir.builder import Value
from ipuflow.ir.errors import GraphError, graph_error
from ipuflow.ops.subscript import subscript

Operand: TypeAlias = "Tensor | float"
_BinaryMethod: TypeAlias = Callable[["Tensor", Operand], "Tensor"]

_NAMES_OF_UFUNCS = {"absolute": "abs", "arctan": "atan"}
_NOT_FOR_NUMPY = "NumPy cannot work on a tensor, which has no value yet; use the function of that name in ipu.ops"


class NoSuchAttributeError(GraphError, AttributeError):
    """Still an AttributeError, so that `hasattr` works."""


def _method(function: Callable[..., Any]) -> _BinaryMethod:
    return lambda self, other: function(self, other)


def _with_reflection(function: Callable[..., Any]) -> tuple[_BinaryMethod, _BinaryMethod]:
    return _method(function), lambda self, other: function(other, self)


class Tensor(Value):
    """A value in a graph. It takes Python's operators and indexing, as a NumPy array does."""

    @property
    def T(self) -> "Tensor":  # noqa: N802
        return ops.transpose(self)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        return ops.cast(self, dtype)

    def reshape(self, *shape: Any) -> "Tensor":
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> "Tensor":
        return ops.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def __getitem__(self, key: object) -> "Tensor":
        return subscript(self, key)

    def __setitem__(self, key: object, value: object) -> None:
        raise graph_error(
            "a tensor cannot be changed; make a new one with ipu.ops.dynamic_update, where or concatenate"
        )

    def __len__(self) -> int:
        if not self.shape:
            raise graph_error("a tensor with no axes has no length, and cannot be iterated over; use it as it is")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        raise graph_error(
            "a tensor has no value until the program runs, so Python cannot branch on it; "
            "use ipu.ops.where, g.cond or g.while_loop, and & or | rather than `and` or `or`"
        )

    def __array__(self, dtype: object = None, copy: object = None) -> Any:
        raise graph_error(_NOT_FOR_NUMPY)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object) -> Any:
        """How `np.float32(2) * x` and `np.exp(x)` arrive. NumPy may have made a scalar into an array of no axes."""
        name = _NAMES_OF_UFUNCS.get(ufunc.__name__, ufunc.__name__)
        if method != "__call__" or keywords or name not in ops.OPERATORS:
            raise graph_error(_NOT_FOR_NUMPY)
        return ops.OPERATORS[name](*(x[()] if isinstance(x, np.ndarray) else x for x in inputs))

    def __float__(self) -> NoReturn:
        raise graph_error("a tensor has no value until the program runs; use ipu.ops on it, or fetch it with g.output")

    __int__ = __float__

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_"):
                raise AttributeError(name)
            fix = f"use ipu.ops.{name}(x)" if name in ops.OPERATORS else "docs/operators.md lists what tensors can do"
            raise graph_error(f'a tensor has no "{name}"; {fix}', NoSuchAttributeError)

    def __repr__(self) -> str:
        return f"Tensor({self.node}, {self.shape}, {self.dtype})"

    def __pos__(self) -> "Tensor":
        return self

    def __neg__(self) -> "Tensor":
        return ops.negative(self)

    def __abs__(self) -> "Tensor":
        return ops.abs(self)

    def __invert__(self) -> "Tensor":
        return ops.invert(self)

    __add__, __radd__ = _with_reflection(ops.add)
    __sub__, __rsub__ = _with_reflection(ops.subtract)
    __mul__, __rmul__ = _with_reflection(ops.multiply)
    __truediv__, __rtruediv__ = _with_reflection(ops.divide)
    __floordiv__, __rfloordiv__ = _with_reflection(ops.floor_divide)
    __mod__, __rmod__ = _with_reflection(ops.remainder)
    __pow__, __rpow__ = _with_reflection(ops.power)
    __matmul__, __rmatmul__ = _with_reflection(ops.matmul)
    __and__, __rand__ = _with_reflection(ops.bitwise_and)
    __or__, __ror__ = _with_reflection(ops.bitwise_or)
    __xor__, __rxor__ = _with_reflection(ops.bitwise_xor)
    __lt__ = _method(ops.less)
    __le__ = _method(ops.less_equal)
    __gt__ = _method(ops.greater)
    __ge__ = _method(ops.greater_equal)
    __eq__ = _method(ops.equal)  # type: ignore[assignment]
    __ne__ = _method(ops.not_equal)  # type: ignore[assignment]
    __hash__ = object.__hash__
