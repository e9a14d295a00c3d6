"""Idioms for tables that are kept as columns of NumPy arrays."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

AnyArray: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Words: TypeAlias = NDArray[np.uint32]
Bytes: TypeAlias = NDArray[np.uint8]

_Number = TypeVar("_Number", int, Ints)


def ints(values: ArrayLike) -> Ints:
    return np.ascontiguousarray(values, dtype=np.int64)


@overload
def ceil_div(value: int, divisor: int) -> int: ...
@overload
def ceil_div(value: int | Ints, divisor: int | Ints) -> Any: ...
def ceil_div(value: Any, divisor: Any) -> Any:
    return -(-value // divisor)


def round_up(value: _Number, multiple: int) -> _Number:
    return -(-value // multiple) * multiple


def bounds(counts: Ints) -> Ints:
    """Where each of a series of groups starts, and where the last one ends."""
    return ints(np.concatenate([[0], np.cumsum(counts)]))


def expand(counts: Ints) -> tuple[Ints, Ints]:
    """Give row i `counts[i]` children. Returns each child's row, and its number within that row.

    >>> expand(ints([2, 0, 1]))
    (array([0, 0, 2]), array([0, 1, 0]))
    """
    parent = np.repeat(np.arange(len(counts)), counts)
    return parent, np.arange(len(parent)) - bounds(counts)[parent]


def joined(pieces: Sequence[bytes | memoryview]) -> tuple[Bytes, Ints]:
    """Some pieces end to end, and their bounds. Views must be of single bytes."""
    edges = bounds(ints(list(map(len, pieces))))
    data = np.empty(edges[-1], np.uint8)  # NumPy asks for large pages, which `bytes.join` does not
    view = data.data
    for piece, (start, end) in zip(pieces, pairwise(edges.tolist()), strict=True):
        view[start:end] = piece
    return data, edges


def split(items: AnyArray, edges: Ints) -> list[memoryview]:
    """A view of the bytes of each group of items, given their bounds."""
    view = items.view(np.uint8).data
    return [view[start:end] for start, end in pairwise((edges * items.itemsize).tolist())]


def overflows(numbers: Any, dtype: str) -> bool:
    """Whether any of some finite numbers would round to infinity in a floating-point dtype."""
    try:
        wide = np.asarray(numbers, np.float64)
    except OverflowError:
        return True
    with np.errstate(over="ignore"):
        return bool((np.isinf(wide.astype(dtype)) & np.isfinite(wide)).any())
