"""Sorting along the last axis. It is stable, and NaN counts as greater than every number, as in NumPy."""

from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.primitive import Primitive, require
from ipuflow.ir.types import TensorType

_WIDE = ("float32", "int32")


@dataclass(frozen=True)
class Sort:
    descending: bool = False
    count: int | None = None  # of the results that are wanted, if not all


def _infer_sort(options: Sort, x: TensorType) -> TensorType:
    require(x.dtype in _WIDE and x.shape, "it cannot sort that operand")
    return TensorType((*x.shape[:-1], options.count or x.shape[-1]), x.dtype)


def _infer_argsort(options: Sort, x: TensorType) -> TensorType:
    return TensorType(_infer_sort(options, x).shape, "int32")


def _argsort(options: Sort, x: AnyArray) -> AnyArray:
    if not options.descending:
        return np.argsort(x, stable=True)[..., : options.count]
    # Reversing before and after leaves equal elements in their first order.
    from_end = np.argsort(x[..., ::-1], stable=True)[..., ::-1]
    return np.asarray(x.shape[-1] - 1 - from_end[..., : options.count])


def _sort(options: Sort, x: AnyArray) -> AnyArray:
    return np.take_along_axis(x, _argsort(options, x), -1)


SORT = Primitive("sort", _infer_sort, Sort, reference=_sort, dtypes=_WIDE, gradient="sort_gradient")
ARGSORT = Primitive("argsort", _infer_argsort, Sort, reference=_argsort, dtypes=_WIDE)
