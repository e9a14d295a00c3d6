"""Bringing each turn's part of a product's inputs to the tiles of its grid."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.move.margins import fill_margins
from ipuflow.compiler.move.redistribute import redistribute, stack
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.products.emit.padding import clear_padding, clear_spare_columns
from ipuflow.compiler.products.emit.turns import Turn, cuts_of_turns
from ipuflow.compiler.products.planner.schedule import Matrix, minor_last
from ipuflow.compiler.products.planner.slices import Slicing, sliced
from ipuflow.compiler.products.planner.tiling import Tiling
from ipuflow.target.layout import Cuts, Layout
from ipuflow.target.windows import with_halos


class Inputs:
    """An input is either resident, with all its turns on the tiles that multiply it, or gathered a turn at a time."""

    def __init__(self, builder: PlanBuilder, tiling: Tiling, operands: Sequence[Sharded]) -> None:
        self.builder = builder
        self.schedule = tiling.schedule
        self.operands = operands
        self.resident = [
            value.layout.same_as(tiling.boxes(number)) and not self.schedule.inputs[number].matrix.windows
            for number, value in enumerate(operands)
        ]
        self.stacks: dict[int, tuple[Sharded, list[Layout]]] = {}  # by input: the first entry, and each one's layout
        for number, value in enumerate(operands):
            slicing = self.schedule.sources[number].stack
            if self.resident[number]:
                self._clear_padding(number, value)
            elif slicing:
                entries = _stack_entries(tiling, number, slicing)
                with builder.because("line up the stages"):
                    self.stacks[number] = stack(builder, value, entries), entries

    def for_turn(self, turn: Turn) -> dict[Matrix, Sharded]:
        matrices = [operand.matrix for operand in self.schedule.inputs]
        absent = [number for number, is_resident in enumerate(self.resident) if not is_resident]
        wanted = [(self._source(number, turn), _needed(turn, matrices[number])) for number in absent]
        values = {}
        for number, value in zip(absent, redistribute(self.builder, wanted), strict=True):
            self._clear_padding(number, value)
            if matrices[number].windows:
                fill_margins(self.builder, value, 0)
            values[matrices[number]] = value
        for matrix, value, is_resident in zip(matrices, self.operands, self.resident, strict=True):
            if is_resident:
                values[matrix] = turn.window(value, matrix)
        return values

    def _source(self, number: int, turn: Turn) -> Sharded:
        """The memory from which a turn is sent. In a loop of stages it has just that stage, and advances."""
        value = self.operands[number]
        axis = self.schedule.stage_axis
        if number in self.stacks:
            first, entries = self.stacks[number]
            entry = replace(first, layout=entries[turn.positions[axis].number])
            return turn.moved_on(entry, axis, first.shard_bytes)
        if not self.schedule.stages_loop:
            return value
        # It is stored in slices of rows, so the strips of a stage lie together in every shard.
        layout = value.layout
        strips = turn.cuts[axis].times(self.schedule.inputs[number].matrix.strips_per_unit)
        cuts = list(layout.cuts)
        cuts[layout.minor] = Cuts.of(strips.starts, strips.stops)
        stage = replace(value, layout=replace(layout, cuts=tuple(cuts)))
        return turn.moved_on(stage, axis, strips.block * int(layout.strides[layout.minor]) * value.line_bytes)

    def _clear_padding(self, number: int, value: Sharded) -> None:
        matrix, _, is_multiplied = self.schedule.inputs[number]
        if is_multiplied:
            clear_padding(self.builder, value)
            clear_spare_columns(self.builder, self.schedule, matrix, value)


def _needed(turn: Turn, matrix: Matrix) -> Layout:
    """What each tile multiplies in a turn."""
    layout = turn.layout(matrix)
    cuts = list(layout.cuts)
    for place, (axis, window) in enumerate(zip(matrix.axes, matrix.row_windows, strict=False)):
        if window and axis is not None:
            cuts[place] = with_halos(turn.cuts[axis], window)
    return replace(layout, cuts=tuple(cuts))


def _stack_entries(tiling: Tiling, number: int, slicing: Slicing) -> list[Layout]:
    """A layout for each stage of an input. The first is sliced, and the others are that one moved along."""
    matrix = tiling.schedule.inputs[number].matrix
    axis = tiling.schedule.stage_axis
    stages = cuts_of_turns(tiling, axis)
    cuts = list(tiling.cuts)
    cuts[axis] = stages[0]
    first_stage = tiling.layout(matrix, cuts)
    first = sliced(first_stage, slicing.across, slicing.down, tiling.pool)

    own_axis = minor_last(matrix.axes, matrix.minor).index(axis)
    slices = first.cuts[own_axis]
    boxes = tiling.boxes(number).cuts[own_axis]
    ends = np.repeat(boxes.stops, len(slices.stops) // len(boxes.stops))
    entries = []
    for stage in range(len(stages)):
        shift = stage * first_stage.block[own_axis]
        moved = list(first.cuts)
        moved[own_axis] = Cuts(
            np.minimum(slices.starts + shift, ends), np.minimum(slices.stops + shift, ends), slices.block
        )
        entries.append(replace(first, cuts=tuple(moved)))
    return entries
