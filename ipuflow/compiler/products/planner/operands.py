"""What the planner knows of a product's operands."""

from dataclasses import dataclass
from typing import TypeAlias

from ipuflow.compiler.products.planner.schedule import Matrix, batch_axes, minor_last
from ipuflow.target.packing import Packing


@dataclass(frozen=True)
class Placed:
    """An operand that is on the chip already, or is computed there."""

    parts: tuple[int, ...]  # of each axis, with the minor last. Empty if it is a view, or is otherwise still to be made
    copies: int
    lines: int  # in a shard
    is_transposed: bool  # whether its lines run along another axis than the product needs
    is_temporary: bool  # whether its memory is free again once it has been read


@dataclass(frozen=True)
class Unplaced:
    """An operand from the host, whose layout is still to be chosen."""

    share: int  # the bytes that it may take on every tile
    scarcity: float  # the bytes that a tile would be short of, for each byte over that, if all stored tensors did so
    leeway: int  # how much of that shortage may be taken from the product's own memory, for the sake of fewer messages
    may_replicate: bool
    is_temporary: bool  # whether its memory is free again once it has been read
    headroom: tuple[int, ...] = ()  # the bytes that it may take instead on 1, 2, ... tiles that store little else
    room_for_copies: int = 0  # the bytes that it may take instead on every tile, if it may have copies


Place: TypeAlias = Placed | Unplaced


@dataclass(frozen=True)
class ProductOperand:
    shape: tuple[int, ...]  # with as many axes as the product
    minor: int  # -1 or -2. The matrix unit needs its lines to run along the axis that is summed over
    dtype: str
    place: Place
    adoptable: Placed | None = None  # a layout that it has, of which a grid can be made
    adoptable_as_b: Placed | None = None  # the same if it gives the columns, which are cut only between strips
    packing: Packing | None = None  # if it is packed weights. `shape` is then that of the packed tensor

    @property
    def outer(self) -> int:
        return self.packing.columns if self.packing else minor_last(self.shape, self.minor)[-2]

    @property
    def inner(self) -> int:
        return self.packing.inner if self.packing else self.shape[self.minor]

    def as_matrix(self, role: str, outer_axis: int | None, minor_axis: int) -> Matrix:
        axes = (*batch_axes(self.shape[:-2]), outer_axis, minor_axis)
        return Matrix(role, self.shape, self.minor, self.dtype, axes, packing=self.packing)
