"""Tensors whose shapes depend on the number of replicas, which a graph learns only when its pipeline is made.

The calls that are given such a tensor are recorded, and are made once that number is known.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from ipuflow.ir.errors import graph_error
from ipuflow.ops.operator import UNSIZED, Unsized

_ABOUT_ITS_TYPE = ("shape", "size", "ndim", "dtype", "node", "index")


def _deferring(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: self.builder.defer(function, (self, *others), {})


def _with_reflection(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _deferring(function), lambda self, other: self.builder.defer(function, (other, self), {})


def _refuse(*_: object, **__: object) -> NoReturn:
    raise graph_error(UNSIZED)


class UnsizedTensor(Unsized):
    """What `all_gather` gives when it is not told the number of replicas, and whatever is computed from that."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _ABOUT_ITS_TYPE:
            _refuse()
        return self.builder.defer(getattr, (self, name), {})

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """It stands for a method too, as in `x.sum(0)`."""
        return self.builder.defer(operator.call, (self, *arguments), keywords)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object) -> Any:
        return self.builder.defer(getattr(ufunc, method), inputs, keywords)

    def __array_function__(
        self, function: Callable[..., Any], types: object, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        return self.builder.defer(function, arguments, keywords)

    def __repr__(self) -> str:
        return "Tensor(of a shape that depends on the number of replicas)"

    __len__ = __iter__ = __bool__ = __array__ = __setitem__ = _refuse
    __getitem__ = _deferring(operator.getitem)
    __pos__ = _deferring(operator.pos)
    __neg__ = _deferring(operator.neg)
    __abs__ = _deferring(operator.abs)
    __invert__ = _deferring(operator.invert)
    __add__, __radd__ = _with_reflection(operator.add)
    __sub__, __rsub__ = _with_reflection(operator.sub)
    __mul__, __rmul__ = _with_reflection(operator.mul)
    __truediv__, __rtruediv__ = _with_reflection(operator.truediv)
    __floordiv__, __rfloordiv__ = _with_reflection(operator.floordiv)
    __mod__, __rmod__ = _with_reflection(operator.mod)
    __pow__, __rpow__ = _with_reflection(operator.pow)
    __matmul__, __rmatmul__ = _with_reflection(operator.matmul)
    __and__, __rand__ = _with_reflection(operator.and_)
    __or__, __ror__ = _with_reflection(operator.or_)
    __xor__, __rxor__ = _with_reflection(operator.xor)
    __lshift__, __rlshift__ = _with_reflection(operator.lshift)
    __rshift__, __rrshift__ = _with_reflection(operator.rshift)
    __lt__ = _deferring(operator.lt)
    __le__ = _deferring(operator.le)
    __gt__ = _deferring(operator.gt)
    __ge__ = _deferring(operator.ge)
    __eq__ = _deferring(operator.eq)
    __ne__ = _deferring(operator.ne)
    __hash__ = object.__hash__
