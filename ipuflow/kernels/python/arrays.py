"""A kernel's arrays and types, in NumPy."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ipuflow.base.arrays import Bytes
from ipuflow.base.callers import user_line
from ipuflow.base.text import counted
from ipuflow.kernels.errors import KernelError
from ipuflow.kernels.types import FLOATS, Type
from ipuflow.target.dtypes import FLOAT8_FORMATS, numpy_dtype


def _converted(value: Any, kind: str) -> Any:
    """Integers wrap, floats that do not fit an integer or FP8 saturate, and NaN gives the integer 0."""
    array = np.asarray(value)
    if kind in FLOAT8_FORMATS:
        array = np.clip(array, -FLOAT8_FORMATS[kind].largest, FLOAT8_FORMATS[kind].largest)
    elif kind not in FLOATS and array.dtype.kind == "f":
        array = np.clip(np.nan_to_num(array.astype(np.float64)), np.iinfo(kind).min, np.iinfo(kind).max)
    return array.astype(numpy_dtype(kind))


@dataclass(frozen=True)
class PythonType:
    """A vector is a NumPy array of its lanes."""

    type: Type

    def __call__(self, *pieces: Any) -> Any:
        numbers = [float(piece) if isinstance(piece, str) else piece for piece in pieces]
        lanes = [_converted(number, self.type.kind).astype(self.type.widened.kind) for number in numbers]
        if self.type.lanes == 1:
            return lanes[0][()]
        return np.broadcast_to(np.hstack(lanes), self.type.lanes).copy()


@dataclass(frozen=True)
class PythonArray:
    name: str
    data: Bytes
    element: Type
    is_writable: bool = True
    start: int = 0  # in bytes

    def __add__(self, count: int) -> "PythonArray":
        return replace(self, start=self.start + operator.index(count) * self.element.size)

    __radd__ = __add__

    def __sub__(self, count: int) -> "PythonArray":
        return self + -count

    def view(self, type: PythonType) -> "PythonArray":
        return replace(self, element=type.type)

    def _lanes(self, index: int) -> Any:
        size = self.element.size
        at = self.start + operator.index(index) * size
        if not 0 <= at <= len(self.data) - size:
            length = counted(len(self.data) // size, "element")
            raise KernelError(f'{user_line()}: index {at // size:,} is outside "{self.name}", which has {length}')
        return self.data[at : at + size].view(numpy_dtype(self.element.kind))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self + (index.start or 0)
        if np.ndim(index):
            return np.array([self[lane] for lane in index])
        lanes = self._lanes(index).astype(self.element.widened.kind)
        return lanes if self.element.lanes > 1 else lanes[0]

    def __setitem__(self, index: Any, value: Any) -> None:
        if not self.is_writable:
            raise KernelError(f'{user_line()}: "{self.name}" is declared In, so it cannot be written; make it InOut')
        if np.ndim(index):
            for lane, item in zip(index, np.broadcast_to(value, len(index)), strict=True):
                self[lane] = item
        else:
            self._lanes(index)[:] = _converted(value, self.element.kind)

    def __repr__(self) -> str:
        return f"{self.name} = {self.data[max(self.start, 0) :].view(numpy_dtype(self.element.kind))}"
