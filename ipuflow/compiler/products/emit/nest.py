"""The loop nest that every schedule describes."""

from collections.abc import Sequence
from dataclasses import replace

from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.emit.nests import Loop
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.products.emit.convolve import convolve
from ipuflow.compiler.products.emit.inputs import Inputs
from ipuflow.compiler.products.emit.multiply import multiply
from ipuflow.compiler.products.emit.packed import multiply_packed, widen
from ipuflow.compiler.products.emit.padding import clear_spare_sums
from ipuflow.compiler.products.emit.softmax import merge, narrow, weigh
from ipuflow.compiler.products.emit.sums import add_parts, check_sums, gather_parts, round_sums
from ipuflow.compiler.products.emit.turns import Turn, turns
from ipuflow.compiler.products.planner.schedule import (
    Add,
    Convolve,
    Matrix,
    Merge,
    Multiply,
    MultiplyPacked,
    Narrow,
    OnlineSoftmax,
    Widen,
)
from ipuflow.compiler.products.planner.tiling import Tiling


def emit_product(builder: PlanBuilder, tiling: Tiling, operands: Sequence[Sharded]) -> Sharded:
    """The operands must lie as `tiling.operand_layout` says, and the result lies in `tiling.result`."""
    schedule = tiling.schedule
    inputs = Inputs(builder, tiling, operands)
    result = None if schedule.sums_are_result else builder.allocate("result", tiling.computed, schedule.result.dtype)
    whole = Turn(tiling, tiling.cuts, {})
    for a_pass in turns(builder, whole, schedule.pass_axis, schedule.passes_loop, first_differs=False):
        sums = _allocate(builder, a_pass, schedule.sums)
        for stage in turns(builder, a_pass, schedule.stage_axis, schedule.stages_loop, first_differs=True):
            _take_stage(builder, stage, inputs.for_turn(stage) | {schedule.sums: sums})
        if result:
            _finish(builder, a_pass, sums, result)
        else:
            clear_spare_sums(builder, schedule, sums)
            check_sums(builder, sums)
    return replace(result or sums, layout=tiling.result)


def _allocate(builder: PlanBuilder, turn: Turn, matrix: Matrix) -> Sharded:
    return builder.allocate(matrix.role, turn.layout(matrix), matrix.dtype)


def _take_stage(builder: PlanBuilder, turn: Turn, values: dict[Matrix, Sharded]) -> None:
    """`values` has the inputs and the sums. Whatever else a step writes lasts only for the stage."""

    def written(matrix: Matrix) -> Sharded:
        if matrix not in values:
            values[matrix] = _allocate(builder, turn, matrix)
        return values[matrix]

    schedule = turn.tiling.schedule
    for step in schedule.stage:
        match step:
            case Convolve():
                convolve(builder, step, turn, written(step.c), values[step.a], values[step.b])
            case MultiplyPacked():
                multiply_packed(builder, step, turn, written(step.c), values[step.a], values[step.b])
            case Widen():
                widen(builder, step, turn, written(step.target), values[step.source])
            case Multiply():
                multiply(builder, step, turn, written(step.c), values[step.a], values[step.b])
            case OnlineSoftmax():
                mask = values[step.mask] if step.mask else None
                weigh(builder, step, turn, written(step.weights), values[step.scores], values[schedule.sums], mask)
            case Narrow():
                narrow(builder, step, written(step.target), values[step.source])


def _finish(builder: PlanBuilder, turn: Turn, sums: Sharded, result: Sharded) -> None:
    schedule = turn.tiling.schedule
    parts = schedule.sum_parts
    if parts > 1 and isinstance(schedule.finish, Merge):
        sums = gather_parts(builder, sums, turn.tiling.slices)
    match schedule.finish:
        case Add() if parts > 1:
            add_parts(builder, result, sums)
        case Add():
            round_sums(builder, turn.window(result, schedule.result), sums)
        case Merge(softmax) if schedule.passes == 1:
            merge(builder, softmax, result, sums, parts)
        case Merge(softmax):  # the kernel needs the result's rows to be spaced as those of the sums are
            rows = _allocate(builder, turn, schedule.result)
            merge(builder, softmax, rows, sums, parts)
            _copy_rows(builder, turn.window(result, schedule.result), rows)


def _copy_rows(builder: PlanBuilder, target: Sharded, source: Sharded) -> None:
    layout = source.layout
    cells, tiles = layout.holders
    loops = [
        Loop(layout.cuts[axis].sizes[cells[axis]], target.layout.strides[axis], layout.strides[axis])
        for axis in layout.order
    ]
    builder.copy_lines(tiles.ravel(), (target, 0), (source, 0), loops)
