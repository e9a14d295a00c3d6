"""The types of nodes, and arithmetic on shapes."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ipuflow.target.dtypes import DTYPES, FLOAT8S

Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """On the tiles, without padding."""
        return DTYPES[self.dtype].bytes_for(self.size)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


# A node gives one tensor, or a tuple of any number, each of which a `result` node picks out.
Type: TypeAlias = TensorType | tuple[TensorType, ...]
NOTHING: Type = ()


def broadcast(*shapes: Shape) -> Shape | None:
    """By NumPy's rule. None if the shapes do not broadcast."""
    rank = max(map(len, shapes))
    axes = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True))
    if any(len({1, *sizes}) > 2 for sizes in axes):
        return None
    return tuple(map(max, axes))


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """With other axes in place of one: `resized((2, 6, 5), 1, 2, 3)` is `(2, 2, 3, 5)`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def promoted(*dtypes: str) -> str:
    """The dtype in which operands meet: NumPy's, but float32 for float64. FP8 meets any other as float16."""
    numbers = set(dtypes) - {"bool"}
    if len(numbers) <= 1:
        return numbers.pop() if numbers else "bool"
    name: str = np.result_type(*("float16" if dtype in FLOAT8S else dtype for dtype in numbers)).name
    return name if name in DTYPES else "float32"
