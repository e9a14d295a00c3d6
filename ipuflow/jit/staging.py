"""Arrays whose indices are all known while tracing, kept in traced values. Only for code that has no branches.

Each part is loaded when it is first read, and what is written stays out of memory until `commit`.
"""

from typing import Any

from ipuflow.jit.records import Array
from ipuflow.jit.vectors import Vector


class StagedWords:
    """32-bit words that are used as integers."""

    def __init__(self, array: Array[Any]) -> None:
        self._array = array
        self._values: dict[int, int] = {}
        self._changed: dict[int, int] = {}

    def __getitem__(self, index: int) -> int:
        if index not in self._values:
            self._values[index] = self._array[index]
        return self._values[index]

    def __setitem__(self, index: int, value: int) -> None:
        self._values[index] = self._changed[index] = value & 0xFFFFFFFF

    def commit(self) -> None:
        for index, value in self._changed.items():
            self._array[index] = value


class StagedVectors:
    """32-bit items that are used as vectors. They are loaded and stored in aligned groups of `width`."""

    def __init__(self, array: Array[Any], element: str, width: int) -> None:
        self._array = array
        self._element = element
        self._width = width
        self._groups: dict[int, Vector] = {}  # by first index
        self._changed: dict[int, Vector] = {}

    def _group(self, first: int) -> Vector:
        if first not in self._groups:
            self._groups[first] = Vector.load(self._array, first, self._element, self._width)
        return self._groups[first]

    def load_vector(self, index: int, lanes: int) -> Vector:
        """It lies within one group, or is two whole ones."""
        within = index % self._width
        if lanes > self._width:
            return self._group(index).join(self._group(index + self._width))
        return self._group(index - within)[within : within + lanes]

    def store_vector(self, index: int, vector: Vector) -> None:
        within = index % self._width
        vector = vector.view(self._element)
        if vector.lanes > self._width:
            for part in range(0, vector.lanes, self._width):
                self.store_vector(index + part, vector[part : part + self._width])
            return
        if vector.lanes < self._width:
            inside = range(within, within + vector.lanes)
            lanes = (lane - within + self._width if lane in inside else lane for lane in range(self._width))
            vector = self._group(index - within).take(lanes, vector)
        self._groups[index - within] = self._changed[index - within] = vector

    def commit(self) -> None:
        for first, vector in self._changed.items():
            vector.store(self._array, first)
