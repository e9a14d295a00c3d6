"""`Tensor`: a value in a graph, with the Python operators that stand for `ipu.ops`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ipuflow import ops
from ipuflow.graph import spellings
from ipuflow.ir.builder import Value
from ipuflow.ir.errors import graph_error
from ipuflow.ops.subscript import subscript

Operand: TypeAlias = "Tensor | float"
_BinaryMethod: TypeAlias = Callable[["Tensor", Operand], "Tensor"]


class _Size(int):
    """A number, as in NumPy. PyTorch's is a method."""

    def __call__(self, *axis: object) -> NoReturn:
        raise graph_error("x.size is the number of elements; use x.shape, or x.shape[axis]")


def _method(function: Callable[..., Any]) -> _BinaryMethod:
    return lambda self, other: function(self, other)


def _with_reflection(function: Callable[..., Any]) -> tuple[_BinaryMethod, _BinaryMethod]:
    return _method(function), lambda self, other: function(other, self)


class Tensor(Value):
    """A value in a graph. It takes Python's operators, indexing and NumPy's functions, as an array does."""

    @property
    def T(self) -> "Tensor":  # noqa: N802
        """With its axes reversed."""
        return ops.transpose(self)

    @property
    def mT(self) -> "Tensor":  # noqa: N802
        """With its last two axes swapped."""
        return spellings.swapaxes(self, -1, -2)

    @property
    def size(self) -> int:
        """The number of elements."""
        return _Size(super().size)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        """The same values in another dtype."""
        return ops.cast(self, dtype)

    def reshape(self, *shape: Any) -> "Tensor":
        """The same elements in another shape. One size may be -1, for whatever is left."""
        return spellings.reshape(self, *shape)

    def transpose(self, *axes: Any) -> "Tensor":
        """With its axes in this order, as in NumPy."""
        return spellings.transpose(self, *axes)

    def __getattr__(self, name: str) -> spellings.Function:
        if name.startswith("_"):
            raise AttributeError(name)
        return spellings.method(self, name)

    def __getitem__(self, key: object) -> "Tensor":
        return subscript(self, key)

    def __setitem__(self, key: object, value: object) -> None:
        raise graph_error(
            "a tensor cannot be changed; make a new one with ipu.ops.index_put, dynamic_update, where or concatenate"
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

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise graph_error("a tensor has no value yet, so it cannot become a NumPy array; use ipu.ops on it")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object) -> Any:
        """How `np.float32(2) * x` and `np.exp(x)` arrive. NumPy may have made a scalar into an array of no axes."""
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return spellings.call_for_numpy(name, [x[()] if isinstance(x, np.ndarray) else x for x in inputs], keywords)

    def __array_function__(
        self, function: spellings.Function, types: object, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return spellings.call_for_numpy(name, arguments, keywords)

    @classmethod
    def __torch_function__(cls, function: spellings.Function, *rest: object, **keywords: object) -> NoReturn:
        raise spellings.refusal_for_torch(function.__name__)

    def __float__(self) -> NoReturn:
        raise graph_error("a tensor has no value until the program runs; use ipu.ops on it, or fetch it with g.output")

    __int__ = __float__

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

    def __round__(self) -> "Tensor":
        return ops.round(self)

    def __divmod__(self, other: Operand) -> tuple["Tensor", "Tensor"]:
        return self // other, self % other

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
    __lshift__, __rlshift__ = _with_reflection(ops.left_shift)
    __rshift__, __rrshift__ = _with_reflection(ops.right_shift)
    __lt__ = _method(ops.less)
    __le__ = _method(ops.less_equal)
    __gt__ = _method(ops.greater)
    __ge__ = _method(ops.greater_equal)
    __eq__ = _method(ops.equal)  # type: ignore[assignment]
    __ne__ = _method(ops.not_equal)  # type: ignore[assignment]
    __hash__ = object.__hash__
