"""Going through the passes or the stages of a schedule. Turns that are alike become one loop."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.plan.buffers import Advance, Sharded
from ipuflow.compiler.products.planner.schedule import Matrix, minor_last
from ipuflow.compiler.products.planner.tiling import Tiling
from ipuflow.target.layout import Cuts, Layout


class Position(NamedTuple):
    """Along one axis."""

    number: int  # of the turn, or of the first if it stands for a loop
    depth: int | None  # of that loop


@dataclass(frozen=True)
class Turn:
    """A place in the loop nest."""

    tiling: Tiling
    cuts: tuple[Cuts, ...]  # what each tile works on there, along each of the schedule's axes
    positions: dict[int, Position]  # by axis

    def layout(self, matrix: Matrix) -> Layout:
        return self.tiling.layout(matrix, self.cuts)

    def is_first(self, axis: int) -> bool:
        return axis not in self.positions or self.positions[axis].number == 0

    def advance(self, axis: int, stride: int) -> Advance:
        """For a number that grows by `stride` with each turn along an axis, what the loop over that axis adds."""
        position = self.positions.get(axis)
        if position is None or position.depth is None:
            return ()
        return ((position.depth, stride),)

    def moved_on(self, value: Sharded, axis: int, stride: int) -> Sharded:
        """From a tensor's first turn to this one, if the turns along an axis lie `stride` bytes apart."""
        offset = value.offset + self.positions[axis].number * stride
        return replace(value, offset=offset, advance=value.advance + self.advance(axis, stride))

    def window(self, value: Sharded, matrix: Matrix) -> Sharded:
        """A tensor that has all its turns on each tile, with the offset at which this one's lines begin."""
        strides = minor_last(value.layout.strides.tolist(), matrix.minor)
        for axis, stride in zip(matrix.axes, strides, strict=True):
            if axis in self.positions:
                is_minor = axis == matrix.minor_axis
                lines = stride * (
                    matrix.strips_per_unit if is_minor else self.tiling.schedule.rows_per_unit(matrix, axis)
                )
                value = self.moved_on(value, axis, self.cuts[axis].block * lines * value.line_bytes)
        return value


def cuts_of_turns(tiling: Tiling, axis: int) -> list[Cuts]:
    """Where a tile's part is short, it is the last turns that get less, or nothing."""
    whole = tiling.cuts[axis]
    longest = int(whole.sizes.max())  # which in an adopted layout may be more than the schedule's even block
    step = int(ceil_div(longest, tiling.schedule.axes[axis].turns))
    starts = (whole.starts + offset for offset in range(0, longest, step))
    return [Cuts(np.minimum(first, whole.stops), np.minimum(first + step, whole.stops), step) for first in starts]


def turns(builder: PlanBuilder, outer: Turn, axis: int, may_loop: bool, first_differs: bool) -> Iterator[Turn]:
    """The steps that the caller adds for a turn go in a loop, if that turn stands for several."""
    tiling = outer.tiling
    extent = outer.tiling.schedule.axes[axis]
    if extent.turns == 1:
        yield outer
        return
    all_cuts = cuts_of_turns(tiling, axis)

    def likeness(number: int) -> object:
        if not may_loop or (first_differs and number == 0):
            return number
        cuts = all_cuts[number]
        return (np.minimum(cuts.stops * extent.unit, extent.size) - cuts.starts * extent.unit).clip(0).tobytes()

    def turn(number: int, depth: int | None) -> Turn:
        cuts = list(outer.cuts)
        cuts[axis] = all_cuts[number]
        return Turn(tiling, tuple(cuts), outer.positions | {axis: Position(number, depth)})

    for _, alike in groupby(range(len(all_cuts)), likeness):
        first, *later = alike
        if later:
            with builder.repeat(1 + len(later)) as depth:
                yield turn(first, depth)
        else:
            yield turn(first, None)
