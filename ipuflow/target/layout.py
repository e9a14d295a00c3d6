"""How a tensor lies in the memory of many tiles.

One axis, the *minor* one, is cut into *lines* of 16 elements; the last line of each row is padded. That
makes the tensor an array of lines, and all positions here count lines. Each axis of that array is cut into
intervals, which gives a grid of boxes. Each box is stored on one or more tiles, as a *shard*: with the minor
axis outermost and the others after it in order, which is how the matrix unit streams its operands. The lines at one
position of the minor axis are a *strip*.

    a 2 x 40 box, minor axis last:   [row 0: 0..15] [row 1: 0..15] [row 0: 16..31] [row 1: 16..31] [row 0: 32..39] ...

All shards of a layout have one size, that of `block`. What lies in the padding is not defined.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray, Ints, ceil_div, ints

LINE = 16


@dataclass(frozen=True, eq=False)
class Cuts:
    """The intervals of one axis, in rising order. Some may be empty."""

    starts: Ints
    stops: Ints
    block: int  # the room that each is given

    @staticmethod
    def of(starts: Ints, stops: Ints) -> "Cuts":
        return Cuts(starts, stops, int((stops - starts).max()))

    @staticmethod
    def one(start: int, stop: int) -> "Cuts":
        return Cuts(ints([start]), ints([stop]), stop - start)

    @staticmethod
    def whole(size: int) -> "Cuts":
        return Cuts.one(0, size)

    @property
    def sizes(self) -> Ints:
        return self.stops - self.starts

    def split(self, parts: int) -> "Cuts":
        """Cut each interval into parts, as evenly as can be."""
        edges = self.starts[:, None] + ceil_div(self.sizes[:, None] * np.arange(parts + 1), parts)
        return Cuts.of(edges[:, :-1].ravel(), edges[:, 1:].ravel())

    def every(self, step: int, first: int) -> "Cuts":
        return Cuts.of(self.starts[first::step], self.stops[first::step])

    def in_elements(self, size: int) -> "Cuts":
        """From cuts that count lines to the same cuts along an axis of `size` elements."""
        return Cuts(np.minimum(self.starts * LINE, size), np.minimum(self.stops * LINE, size), self.block * LINE)

    def times(self, factor: int) -> "Cuts":
        return self if factor == 1 else Cuts(self.starts * factor, self.stops * factor, self.block * factor)

    def in_units(self, unit: int) -> "Cuts":
        """The same cuts, counted in runs of `unit`. Only the last run may be short."""
        return self if unit == 1 else Cuts.of(ceil_div(self.starts, unit), ceil_div(self.stops, unit))

    def are_whole(self, unit: int) -> bool:
        """Whether they cut only between runs of `unit`."""
        return not (self.starts % unit).any() and not (self.stops % unit).any()

    def same_as(self, other: "Cuts") -> bool:
        return self.block == other.block and np.array_equal([self.starts, self.stops], [other.starts, other.stops])


class Holders(NamedTuple):
    """The boxes that are not empty."""

    cells: tuple[Ints, ...]  # each one's place in the grid, by axis
    tiles: Ints  # each one's tiles, by copy


@dataclass(frozen=True, eq=False)
class Layout:
    shape: tuple[int, ...]  # in elements, with at least two axes
    minor: int  # counted from the end
    cuts: tuple[Cuts, ...]
    tiles: Ints  # by place in the grid, and then by copy. No tile appears twice

    @staticmethod
    def over(grid: Ints, shape: tuple[int, ...], minor: int, axes: Sequence[tuple[int, Cuts] | None]) -> "Layout":
        """Cut each axis along an axis of a grid of tiles, or not at all. The grid's other axes hold copies."""
        lines = in_lines(shape, minor)
        cuts = [Cuts.whole(size) for size in lines]
        used = []
        for axis, cutting in enumerate(axes):
            if cutting:
                grid_axis, cuts[axis] = cutting
                used.append(grid_axis)
        tiles = np.moveaxis(grid, used, range(len(used))).reshape(*grid_shape(cuts), -1)
        return Layout(shape, minor, tuple(cuts), tiles)

    def __str__(self) -> str:
        grid = " x ".join(map(str, self.tiles.shape[:-1]))
        copies = f", {self.copies} copies" if self.copies > 1 else ""
        return f"{self.shape} in {grid} boxes, lines along axis {self.minor}{copies}"

    @property
    def copies(self) -> int:
        return int(self.tiles.shape[-1])

    @property
    def block(self) -> tuple[int, ...]:
        return tuple(cuts.block for cuts in self.cuts)

    @property
    def lines(self) -> int:
        """In one shard."""
        return math.prod(self.block)

    @property
    def order(self) -> list[int]:
        """The axes of a shard, outermost first."""
        minor = len(self.shape) + self.minor
        return [minor, *(axis for axis in range(len(self.shape)) if axis != minor)]

    @property
    def strides(self) -> Ints:
        """By axis, in lines."""
        strides = np.zeros(len(self.shape), dtype=np.int64)
        lines = 1
        for axis in reversed(self.order):
            strides[axis] = lines
            lines *= self.cuts[axis].block
        return strides

    @property
    def holders(self) -> Holders:
        occupied = [np.flatnonzero(cuts.sizes) for cuts in self.cuts]
        cells = tuple(ints(along.ravel()) for along in np.meshgrid(*occupied, indexing="ij"))
        return Holders(cells, self.tiles[cells])

    def same_as(self, other: "Layout") -> bool:
        return (
            (self.shape, self.minor) == (other.shape, other.minor)
            and np.array_equal(self.tiles, other.tiles)
            and all(map(Cuts.same_as, self.cuts, other.cuts))
        )

    def covers(self, other: "Layout") -> bool:
        """Whether it is the same as `other`, but perhaps for more copies, or copies in another order."""
        if self.copies < other.copies or not replace(self, tiles=other.tiles).same_as(other):
            return False
        ours = self.tiles.reshape(-1, self.copies)
        theirs = other.tiles.reshape(-1, other.copies)
        boxes = np.arange(len(ours))[:, None]
        box_on = np.full(max(ours.max(), theirs.max()) + 1, -1)
        box_on[ours] = boxes
        return bool((box_on[theirs] == boxes).all())

    def spans(self, axis: int) -> tuple[Ints, Ints]:
        """Along an axis, the first element that each tile of `holders` has, and how many it has."""
        cuts = self.cuts[axis].in_elements(self.shape[axis]) if axis == self.order[0] else self.cuts[axis]
        cells = np.repeat(self.holders.cells[axis], self.copies)
        return cuts.starts[cells], cuts.sizes[cells]

    def with_rank(self, rank: int) -> "Layout":
        """Add or drop leading axes of size 1."""
        added = max(0, rank - len(self.shape))
        dropped = max(0, len(self.shape) - rank)
        cuts = (Cuts.whole(1),) * added + self.cuts[dropped:]
        tiles = self.tiles.reshape((1,) * added + self.tiles.shape[dropped:])
        return replace(self, shape=(1,) * added + self.shape[dropped:], cuts=cuts, tiles=tiles)

    def broadcast_source(self, shape: tuple[int, ...]) -> "Layout":
        """The part of an operand that each shard needs, if the operand is broadcast to this layout's shape."""
        shape = at_rank(shape, len(self.shape))
        axes = [(axis, cuts) if shape[axis] == self.shape[axis] else None for axis, cuts in enumerate(self.cuts)]
        return Layout.over(self.tiles, shape, self.minor, axes)

    def without_empty_boxes(self) -> "Layout":
        kept = [np.flatnonzero(cuts.sizes) for cuts in self.cuts]
        cuts = tuple(
            Cuts(axis.starts[parts], axis.stops[parts], axis.block) for axis, parts in zip(self.cuts, kept, strict=True)
        )
        return replace(self, cuts=cuts, tiles=self.tiles[np.ix_(*kept)])

    def relabelled(self, shape: tuple[int, ...], order: Sequence[int]) -> "Layout | None":
        """The same memory as a tensor with its axes in another order, if a layout can say that.

        Axes of size 1 may come and go, so `order` numbers only the others: it has the old number of each new one.
        """
        old_axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        new_axes = [axis for axis, size in enumerate(shape) if size > 1]
        old_axis_of = {axis: old_axes[number] for axis, number in zip(new_axes, order, strict=True)}
        minor, *others = self.order
        if minor not in old_axes:  # then the lines need an axis of size 1 in the new shape too
            if len(new_axes) == len(shape):
                return None
            old_axis_of[max(set(range(len(shape))) - set(new_axes))] = minor
        old_axis_of = dict(sorted(old_axis_of.items()))

        within_shard = [axis for axis in others if self.block[axis] > 1]
        keeps_order = within_shard == [axis for axis in old_axis_of.values() if axis in within_shard]
        dropped = [axis for axis in others if axis not in old_axes]
        if not keeps_order or any(self.tiles.shape[axis] > 1 for axis in dropped):
            return None
        cuts = [self.cuts[old_axis_of[axis]] if axis in old_axis_of else Cuts.whole(1) for axis in range(len(shape))]
        tiles = self.tiles.transpose(*old_axis_of.values(), *dropped, -1).reshape(*grid_shape(cuts), -1)
        new_minor = next(axis for axis, old_axis in old_axis_of.items() if old_axis == minor)
        return Layout(shape, new_minor - len(shape), tuple(cuts), tiles)

    def pack(self, array: AnyArray) -> AnyArray:
        """One row for each holder: its shard, with zeros as padding. A bool becomes a word."""
        minor = self.order[0]
        elements = array.reshape(self.shape).astype(np.int32 if array.dtype == bool else array.dtype, copy=False)
        if missing := -self.shape[minor] % LINE:
            elements = np.pad(elements, [(0, missing if axis == minor else 0) for axis in range(len(self.shape))])
        split = elements.reshape(*self.shape[:minor], -1, LINE, *self.shape[minor + 1 :])
        lines = np.ascontiguousarray(np.moveaxis(split, minor + 1, -1)).reshape(-1, LINE)
        numbers = self.line_numbers()
        shards: AnyArray = lines.take(numbers, axis=0, mode="clip")
        shards[numbers < 0] = 0
        return shards.reshape(-1, self.lines * LINE)

    def unpack(self, shards: AnyArray) -> AnyArray:
        """The inverse of `pack`."""
        minor = self.order[0]
        extents = in_lines(self.shape, self.minor)
        numbers = self.line_numbers()
        held = np.flatnonzero(numbers >= 0)
        places = np.zeros(math.prod(extents), np.intp)
        places[numbers[held]] = held
        lines = shards.reshape(-1, LINE).take(places, axis=0).reshape(*extents, LINE)
        elements = np.moveaxis(lines, -1, minor + 1).reshape(*self.shape[:minor], -1, *self.shape[minor + 1 :])
        return np.ascontiguousarray(elements[tuple(map(slice, self.shape))])

    def line_numbers(self) -> Ints:
        """For every line of every shard, its place among the tensor's lines in C order. It is negative for padding."""
        extents = in_lines(self.shape, self.minor)
        numbers = ints(0)
        for axis, (cuts, cells) in enumerate(zip(self.cuts, self.holders.cells, strict=True)):
            along = cuts.starts[cells, None] + np.arange(cuts.block)
            step = math.prod(extents[axis + 1 :])
            along = np.where(along < cuts.stops[cells, None], along * step, -math.prod(extents))
            numbers = numbers + along.reshape(-1, *(cuts.block if other == axis else 1 for other in self.order))
        return numbers.ravel()


def grid_shape(cuts: Sequence[Cuts]) -> tuple[int, ...]:
    """The number of intervals along each axis."""
    return tuple(len(axis.starts) for axis in cuts)


def in_lines(shape: tuple[int, ...], minor: int) -> tuple[int, ...]:
    return tuple(ceil_div(size, LINE) if axis == len(shape) + minor else size for axis, size in enumerate(shape))


def at_rank(shape: tuple[int, ...], rank: int = 2) -> tuple[int, ...]:
    return (1,) * (rank - len(shape)) + shape


def axis_at_rank(shape: tuple[int, ...], axis: int) -> int:
    """What an axis of `shape` is called in `at_rank(shape)`."""
    return axis + len(at_rank(shape)) - len(shape)
