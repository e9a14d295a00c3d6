"""The primitives with which users decide what lies and runs on which tile."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ipuflow.base.arrays import AnyArray, Ints
from ipuflow.ir.primitive import Primitive, Trait, require
from ipuflow.ir.types import Shape, TensorType, Type


@dataclass(frozen=True)
class Place:
    grid: Ints  # of tiles. Each of its axes cuts the same axis of the tensor
    edges: tuple[Ints, ...] | None = None  # where, in lines along `minor`. With None, the compiler chooses
    minor: int = -1

    @property
    def least_tiles(self) -> int:
        return int(self.grid.max()) + 1


def _placing(name: str, traits: Trait) -> Primitive:
    return Primitive(
        name, lambda options, x: x, Place, Trait.COPIES | traits, lambda options, x: x, gradient="identity_gradient"
    )


PLACE = _placing("place", Trait.PINNED)
PREFER = _placing("prefer", Trait.NONE)  # it leaves a tensor that has a place where it is
JOINED = _placing("joined", Trait.VIEW)  # a view, which lies so if it is stored


class KernelArgument(NamedTuple):
    access: str  # "In", "Out" or "InOut"; empty for a scalar
    dtype: str
    shape: Shape  # as the user gave it
    values: AnyArray | None = None  # of a scalar: one, or one for each row

    @property
    def is_read(self) -> bool:
        return self.access in ("In", "InOut")

    @property
    def is_written(self) -> bool:
        return self.access in ("Out", "InOut")

    @property
    def matrix(self) -> tuple[int, int]:
        """Its rows, and the elements in each."""
        rows = self.shape[0] if self.shape else 1
        return rows, math.prod(self.shape[1:])


@dataclass(frozen=True)
class Map:
    """A user's kernel, called for each row of some matrices. It gives one result for each array that it writes.

    The node holds the kernel's symbol and signature but not its body, so that an edit to the body lowers nothing.
    """

    number: int  # by which the user's NumPy reference is found
    kernels: tuple[str, ...]
    choice: Ints  # which of the kernels each row gets
    arguments: tuple[KernelArgument, ...]
    grid: Ints | None = None
    apart: bool = False
    cycles: int | None = None
    flops: int = 0

    @property
    def least_tiles(self) -> int:
        return 0 if self.grid is None else int(self.grid.max()) + 1


def _infer_map(options: Map, *operands: TensorType) -> Type:
    read = tuple(TensorType(array.matrix, array.dtype) for array in options.arguments if array.is_read)
    require(operands == read, "its operands are not those of its kernel")
    return tuple(TensorType(array.matrix, array.dtype) for array in options.arguments if array.is_written)


MAP = Primitive("map", _infer_map, Map, Trait.PINNED)
