"""Columns that hold each of their values once."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import AnyArray, Ints, bounds, ints

_Value = TypeVar("_Value", bound=Hashable)
_Other = TypeVar("_Other", bound=Hashable)


@dataclass(frozen=True)
class Coded(Generic[_Value]):
    """A long column of few values."""

    values: tuple[_Value, ...]
    codes: Ints

    @staticmethod
    def of(column: Iterable[_Other]) -> "Coded[_Other]":
        numbers: dict[_Other, int] = {}
        codes = ints([numbers.setdefault(value, len(numbers)) for value in column])
        return Coded(tuple(numbers), codes)

    def __getitem__(self, row: int) -> _Value:
        return self.values[int(self.codes[row])]

    def take(self, rows: AnyArray) -> "Coded[_Value]":
        return Coded(self.values, self.codes[rows])

    def where(self, test: Callable[[_Value], bool]) -> NDArray[np.bool_]:
        return np.array(list(map(test, self.values)), dtype=bool)[self.codes]

    def renamed(self, values: Iterable[_Other]) -> "Coded[_Other]":
        """With each of `self.values` replaced. Those that become equal get one code."""
        return Coded.of(values).take(self.codes)


def concatenate(parts: Iterable[Coded[_Value]]) -> Coded[_Value]:
    listed = list(parts)
    firsts = bounds(ints([len(part.values) for part in listed]))
    codes = np.concatenate([ints([]), *(part.codes + first for part, first in zip(listed, firsts, strict=False))])
    return Coded.of(value for part in listed for value in part.values).take(codes)
