"""A chosen schedule on particular tiles. Every layout that the product uses follows from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div
from ipuflow.compiler.plan.spread import cut_up
from ipuflow.compiler.products.planner.schedule import Matrix, Schedule, minor_last
from ipuflow.compiler.products.planner.slices import line_to_a_tile, shared_out, slice_counts, sliced
from ipuflow.target.layout import LINE, Cuts, Layout
from ipuflow.target.packing import Packing
from ipuflow.target.windows import without_halos


@dataclass(frozen=True)
class Tiling:
    schedule: Schedule
    tiles: Ints  # by the part of each of the schedule's axes
    cuts: tuple[Cuts, ...]  # of each of those axes, in its units
    pool: range  # the tiles that may hold slices
    adopted: Layout | None  # that of the input from which the grid was made
    has_vector: bool  # whether A is a vector, whose one row is no axis of the result

    def __str__(self) -> str:
        schedule = self.schedule
        grid = " x ".join(str(axis.parts) for axis in schedule.axes)
        return f"product on {grid} tiles (passes: {schedule.passes}, stages: {schedule.stages})"

    def layout(self, matrix: Matrix, cuts: Sequence[Cuts] | None = None) -> Layout:
        """The boxes that the grid's tiles need: in all, or in the turn that has `cuts`.

        The axes that the matrix lacks give copies. In the sums, each of those is a part of the sum. Images are
        cut where their windows begin, and have no halos yet.
        """
        cuts = cuts or self.cuts
        axes = [None if axis is None else (axis, cuts[axis]) for axis in matrix.axes]
        axes[-1] = matrix.minor_axis, cuts[matrix.minor_axis].times(matrix.strips_per_unit)
        if matrix.axes[-2] is not None and self.schedule.rows_per_unit(matrix, matrix.outer_axis) == LINE:
            size = self.schedule.axes[matrix.outer_axis].size
            axes[-2] = matrix.outer_axis, cuts[matrix.outer_axis].in_elements(size)
        for place, (axis, window) in enumerate(zip(matrix.axes, matrix.row_windows, strict=False)):
            if window and axis is not None:
                axes[place] = axis, without_halos(cuts[axis], window)
        return Layout.over(self.tiles, matrix.shape, matrix.minor, minor_last(axes, matrix.minor))

    def boxes(self, number: int) -> Layout:
        """Where an input lies if each tile has all that it will multiply."""
        if self.adopted and number == self.schedule.adopted:
            return self.adopted
        return self.layout(self.schedule.inputs[number].matrix)

    def storage(self, number: int) -> Layout:
        """Where to put an input that has no layout yet."""
        source = self.schedule.sources[number]
        boxes = self.boxes(number)
        if source.storage is None:  # it is computed on the chip
            return shared_out(boxes, self.pool)
        return boxes if source.in_place else sliced(boxes, source.storage.across, source.storage.down, self.pool)

    def operand_layout(self, number: int, present: Layout | None) -> Layout:
        """Where the emitter needs an input, which is now in the layout `present` if it has one."""
        schedule = self.schedule
        boxes = self.boxes(number)
        if not schedule.gathers_by_turn(number):
            return boxes
        if schedule.stages_loop and schedule.sources[number].stack is None:
            return self.storage(number)
        return present if present and present.minor == boxes.minor else shared_out(boxes, self.pool)

    @cached_property
    def slices(self) -> Layout:
        """Where each slice of the sums is finished."""
        schedule = self.schedule
        sums = self.layout(schedule.sums)
        if sums.copies == 1:
            return sums
        if math.prod(sums.shape[:-1]) == 1 and schedule.slices.lines == 1:  # so that vectors which are added lie alike
            return line_to_a_tile(sums.shape, self.pool)
        if schedule.keeps_own_part:
            return cut_up(sums, slice_counts(sums, schedule.slices.across, schedule.slices.down))
        return sliced(sums, schedule.slices.across, schedule.slices.down, self.pool)

    @property
    def computed(self) -> Layout:
        """The result, as the schedule sees it."""
        slices = self.slices
        result = self.schedule.result
        if result.axes == self.schedule.sums.axes:
            return slices
        return replace(slices, shape=result.shape, cuts=(*slices.cuts[:-1], self.cuts[result.minor_axis]))

    @property
    def result(self) -> Layout:
        """The same memory, with the axes of the operation's result."""
        layout = self.computed
        *batch, rows, columns = layout.shape
        *batch_cuts, row_cuts, column_cuts = layout.cuts
        if self.has_vector and batch:
            return Layout((*batch, columns), -1, (*batch_cuts, column_cuts), layout.tiles[..., 0, :, :])
        if self.schedule.is_swapped and not self.has_vector:
            tiles = layout.tiles.swapaxes(-2, -3)
            return Layout((*batch, columns, rows), -2, (*batch_cuts, column_cuts, row_cuts), tiles)
        return layout


def on_tiles_from(schedule: Schedule, first: int, pool: range, has_vector: bool = False) -> Tiling:
    """Tiles are numbered last along the axis that the two tiles of each pair lie along."""
    first_axis, second_axis = schedule.pair_axes
    paired = second_axis if schedule.pairs_second_axis else first_axis
    parts = [axis.parts for axis in schedule.axes]
    parts.append(parts.pop(paired))
    tiles = np.moveaxis(first + np.arange(schedule.tiles).reshape(parts), -1, paired)
    return Tiling(schedule, tiles, tuple(_even_cuts(schedule)), pool, None, has_vector)


def on_tiles_of(schedule: Schedule, layout: Layout, pool: range, has_vector: bool = False) -> Tiling:
    """The grid that multiplies the adopted input in `layout`. Its copies lie along the axes that it lacks."""
    assert schedule.adopted is not None
    matrix = schedule.inputs[schedule.adopted].matrix
    cuts = _even_cuts(schedule)
    rank = len(schedule.axes)
    own: list[int] = []  # the schedule's axes, in the order of the layout's
    for axis, theirs in zip(minor_last(matrix.axes, matrix.minor), layout.cuts, strict=True):
        if axis is not None:
            own.append(axis % rank)
            unit = matrix.strips_per_unit if axis == matrix.minor_axis else schedule.rows_per_unit(matrix, axis)
            cuts[axis] = theirs.in_units(unit)
    order = own + [axis for axis in range(rank) if axis not in own]
    parts = [schedule.axes[axis].parts for axis in order]
    tiles = layout.tiles[..., : int(np.prod(parts[len(own) :]))].reshape(parts).transpose(np.argsort(order))
    return Tiling(schedule, tiles, tuple(cuts), pool, layout, has_vector)


def _even_cuts(schedule: Schedule) -> list[Cuts]:
    return [Cuts.whole(ceil_div(axis.size, axis.unit)).split(axis.parts) for axis in schedule.axes]


def can_be_adopted(layout: Layout, minor: int, pool: range, as_b: bool, packing: Packing | None = None) -> bool:
    """Whether a grid can be made of an operand's layout. B gives the columns, which are cut only between strips."""
    if layout.minor != minor or not pool.start <= layout.tiles.min() <= layout.tiles.max() < pool.stop:
        return False
    *_, outer, inner = minor_last(layout.cuts, minor)
    if packing:  # its rows are whole strips, but a group must not be cut
        return bool(inner.sizes.all() and inner.are_whole(packing.group_lines))
    starts_strips = ((outer.starts % LINE == 0) | (outer.sizes == 0)).all()
    return bool(inner.sizes.all() and (starts_strips or not as_b))
