"""The cycles and the memory that a schedule takes on its busiest tile."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.compiler.plan.code_size import MESSAGE_BYTES
from ipuflow.compiler.plan.spread import SMALLEST_SHARD
from ipuflow.compiler.products.planner import costs, packed, pairs
from ipuflow.compiler.products.planner.schedule import (
    Add,
    Convolve,
    Count,
    Matrix,
    Merge,
    Multiply,
    MultiplyPacked,
    Narrow,
    OnlineSoftmax,
    Schedule,
    Widen,
    looped_axes,
)
from ipuflow.compiler.products.planner.slices import Slicing, best_slicing
from ipuflow.compiler.products.planner.supply import Supply
from ipuflow.exchange.estimate import BASE_CYCLES
from ipuflow.target import memory

TURNS_OF_A_LOOP = 3  # that have code: the first, one for all those that are alike, and the last


class Cycles(NamedTuple):
    gather: Count
    multiply: Count
    softmax: Count
    finish: Count


class Footprint(NamedTuple):
    """In bytes. What a stage needs grows with its strips."""

    held: Count  # from start to end
    gathered: Count  # ahead of the loops, and kept until the last stage
    per_strip: Count
    finishing: Count  # once the stages are over
    interleaved: Count  # the matrix unit's results, which must lie in interleaved memory
    interleaved_per_strip: Count

    def peak(self, strips: Count) -> Count:
        return self.held + np.maximum(self.gathered + strips * self.per_strip, self.finishing)


def cycles(schedule: Schedule, supplies: Sequence[Supply]) -> Cycles:
    turns = schedule.passes * schedule.stages
    multiply = sum(multiply_cycles(schedule, step) for step in schedule.multiplies)
    multiply += sum(_widening_cycles(schedule, step) for step in schedule.stage if isinstance(step, Widen))
    softmax = sum(_softmax_cycles(schedule, step) for step in schedule.stage if isinstance(step, OnlineSoftmax))
    softmax += sum(_narrowing_cycles(schedule, step) for step in schedule.stage if isinstance(step, Narrow))
    return Cycles(_gather_cycles(schedule, supplies), turns * multiply, turns * softmax, finish_cycles(schedule))


def _gather_cycles(schedule: Schedule, supplies: Sequence[Supply]) -> Count:
    staged = sum(schedule.gathers_by_turn(number) for number in range(len(supplies)))
    moved = sum(np.logical_not(source.in_place) for source in schedule.sources)
    if schedule.stages_loop:  # each input advances by a stride of its own, and so has a phase of its own
        turn_phases = staged * (costs.EMPTY_PHASE + BASE_CYCLES)
    else:
        turn_phases = np.where(staged > 0, costs.EMPTY_PHASE, 0)
    phases = np.where(moved > staged, costs.EMPTY_PHASE, 0) + schedule.passes * schedule.stages * turn_phases
    moving = sum(
        supply.stacking + _times_gathered(schedule, number) * supply.gathering for number, supply in enumerate(supplies)
    )
    first, second = pair_savings(schedule, supplies)
    return phases + moving - np.where(schedule.pairs_second_axis, second, first)


def _times_gathered(schedule: Schedule, number: int) -> Count:
    """A staged input that is the same in every pass is gathered anew in each."""
    if schedule.pass_axis in schedule.inputs[number].matrix.axes:
        return 1
    return np.where(schedule.gathers_by_turn(number), schedule.passes, 1)


def pair_savings(schedule: Schedule, supplies: Sequence[Supply]) -> list[Count]:
    """For each of its `pair_axes`, the cycles saved if neighbours lie along it, and so share the inputs without it."""
    if schedule.adopted is not None:  # its tiles are given
        return [0, 0]
    savings = []
    for axis in schedule.pair_axes:
        shared = [number for number, operand in enumerate(schedule.inputs) if axis not in operand.matrix.axes]
        saving = sum(_times_gathered(schedule, number) * supplies[number].saving for number in shared)
        savings.append(np.where(schedule.axes[axis].parts % 2 == 0, saving, 0))
    return savings


def _mean_step(schedule: Schedule, axis: int) -> Count:
    return schedule.axes[axis].block / schedule.axes[axis].turns


def _rows(schedule: Schedule, matrix: Matrix) -> list[Count]:
    """In one pass, along the batch axes and the outer axis."""
    return schedule.block_of(matrix, [schedule.pass_axis])[:-1]


def multiply_cycles(schedule: Schedule, step: Multiply) -> Count:
    rows = _rows(schedule, step.c)
    looped = looped_axes(step.b.batch)
    units = _mean_step(schedule, step.b.minor_axis)
    depth = units * step.b.strips_per_unit
    strips = _mean_step(schedule, step.b.outer_axis)
    if isinstance(step, MultiplyPacked):
        assert step.b.packing
        return costs.STEP + packed.dot_cycles(step.b.packing, units, strips)
    if isinstance(step, Convolve):
        groups, *pixels = rows
        taps = step.b.shape[1:-2]
        loads = math.prod(taps) * depth
        if step.kernel.squares_at_once > 1:
            axes = pairs.square_axes(depth, taps, step.a.windows, schedule.block_of(step.a), step.keeps_strips)
            loads = pairs.panels_by_axis(axes).min(axis=0)
        return costs.STEP + groups * costs.convolution_cycles(step.kernel, pixels, loads, strips)
    return costs.STEP + math.prod(rows[:looped]) * step.kernel.cycles(math.prod(rows[looped:]), depth, strips)


def _widening_cycles(schedule: Schedule, step: Widen) -> Count:
    source = step.source
    assert source.packing
    groups = _mean_step(schedule, source.minor_axis)
    return costs.STEP + packed.widening_cycles(source.packing, groups, _mean_step(schedule, source.outer_axis))


def _softmax_cycles(schedule: Schedule, step: OnlineSoftmax) -> Count:
    rows = math.prod(_rows(schedule, step.scores))
    rescaled_strips = np.where(schedule.stages > 1, schedule.block_of(schedule.result)[-1], 0)
    strips = _mean_step(schedule, schedule.stage_axis)
    return costs.softmax_cycles(rows, strips, step.scores.dtype, step.mask is not None, rescaled_strips)


def _narrowing_cycles(schedule: Schedule, step: Narrow) -> Count:
    return costs.narrowing_cycles(math.prod(_rows(schedule, step.source)) * schedule.axes[schedule.stage_axis].step)


def finish_cycles(schedule: Schedule) -> Count:
    """To bring the parts of each sum together, and to make the result of them."""
    sums = schedule.sums
    slices = schedule.slices
    parts = schedule.sum_parts
    passes = schedule.passes
    messages = np.maximum(parts, slices.across * slices.down) * slices.runs
    sent = schedule.bytes_of(sums)
    if schedule.keeps_own_part:
        sent = np.where(slices.across * slices.down == parts, sent - sent // parts, sent)
    exchange = costs.EMPTY_PHASE + costs.exchange_cycles(sent / 4, _received_parts_bytes(schedule) / 4, messages)
    match schedule.finish:
        case Add():
            rounding = np.where(schedule.sums_are_result, 0, passes * costs.rounding_cycles(slices.lines / passes))
            calls = slices.runs if schedule.keeps_own_part else 1
            kernel = np.where(parts > 1, costs.sum_cycles(slices.lines, parts, sums.dtype, calls), rounding)
        case Merge():
            rows = ceil_div(slices.lines // schedule.block_of(sums)[-1], passes)
            merging = costs.merge_cycles(rows, parts, schedule.block_of(schedule.result)[-1], sums.dtype)
            copying = np.where(passes > 1, result_lines(schedule) * schedule.result.line_bytes / 3, 0)
            kernel = passes * merging + copying
    return np.where(parts > 1, exchange, 0) + kernel


def _received_parts_bytes(schedule: Schedule) -> Count:
    parts = schedule.sum_parts - 1 if schedule.keeps_own_part else schedule.sum_parts
    return np.where(schedule.sum_parts > 1, parts * schedule.slices.lines * schedule.sums.line_bytes, 0)


def result_lines(schedule: Schedule) -> Count:
    """In a shard. The sums may have a strip more than the result, for their statistics."""
    return schedule.slices.lines * schedule.block_of(schedule.result)[-1] // schedule.block_of(schedule.sums)[-1]


def finish_price(schedule: Schedule) -> Count:
    """What the slicing of the sums costs besides cycles."""
    messages = np.where(schedule.sum_parts > 1, schedule.sum_parts * schedule.slices.runs, 0)
    return costs.RESULT_PRICE * result_lines(schedule) + costs.UNICAST_PRICE * messages


def with_best_slices(schedule: Schedule) -> Schedule:
    """With the cheapest way to share out the adding of the parts of its sums."""

    def price(slices: Slicing) -> Count:
        sliced = schedule._replace(slices=slices)
        return finish_cycles(sliced) + finish_price(sliced)

    *block, strips = schedule.block_of(schedule.sums)
    parts = schedule.sum_parts
    most = np.minimum(parts, ceil_div(math.prod(block) * strips * parts, 4 * SMALLEST_SHARD))
    if schedule.multiplies and schedule.multiplies[0].kernel.is_vector:  # then no slice is too small to pay
        most = parts
    return schedule._replace(slices=best_slicing(strips, block, most, price))


def _written_stages(schedule: Schedule) -> Count:
    """How many have code of their own."""
    return np.minimum(schedule.stages, TURNS_OF_A_LOOP) if schedule.stages_loop else schedule.stages


def _written_messages(schedule: Schedule, supplies: Sequence[Supply]) -> Count:
    """How many messages a tile has code for."""
    total: Count = 0
    for operand, supply in zip(schedule.inputs, supplies, strict=True):
        share = _written_stages(schedule) / schedule.stages if operand.is_staged else 1
        total = total + share * supply.messages + supply.stacking_messages
    return total


def prices(schedule: Schedule, supplies: Sequence[Supply]) -> Count:
    """For what costs none of this product's cycles, but should steer the choice of its schedule."""
    discount = costs.VECTOR_DISCOUNT if any(step.kernel.is_vector for step in schedule.multiplies) else 1
    return discount * (
        costs.TILE_PRICE * schedule.tiles
        + costs.MESSAGE_PRICE * _written_messages(schedule, supplies)
        + costs.UPLOAD_PRICE * sum(supply.uploaded for supply in supplies)
        + finish_price(schedule)
    )


def is_cut_like(schedule: Schedule, parts: Sequence[int]) -> Count:
    """Whether the result has these parts, on a grid that may lie on any tiles."""
    alike = [ours == theirs for ours, theirs in zip(schedule.parts_of(schedule.result), parts, strict=True)]
    return np.all(alike, axis=0) & (schedule.sum_parts == 1) & (schedule.adopted is None)


def partner_saving(schedule: Schedule, partner: Sequence[int]) -> Count:
    """The cycles of the exchange that is spared if the result can lie with the tensor that it is combined with."""
    moving = costs.EMPTY_PHASE + schedule.bytes_of(schedule.result) / 4
    return np.where(is_cut_like(schedule, partner), moving, 0)


def unrolling_price(schedule: Schedule, cycles: Cycles) -> Count:
    """For having code for more stages than a loop would. So a loop is chosen unless it is clearly slower."""
    extra = schedule.passes * (_written_stages(schedule) - TURNS_OF_A_LOOP)
    return np.where(extra > 0, costs.UNROLLED_STAGE_PRICE * extra + costs.UNROLLED_CYCLE_PRICE * sum(cycles), 0)


def scarce_code_price(schedule: Schedule, supplies: Sequence[Supply]) -> Count:
    """For its code and rows. Unlike the memory that it works in, those of all a graph's products add up."""
    turns = schedule.passes * _written_stages(schedule)
    return costs.SCARCE_CODE_PRICE * (turns * costs.TURN_CODE + MESSAGE_BYTES * _written_messages(schedule, supplies))


def code_bytes(schedule: Schedule, supplies: Sequence[Supply]) -> Count:
    """Beyond those of a product that has one turn."""
    passes = np.where(schedule.passes_loop, np.minimum(schedule.passes, TURNS_OF_A_LOOP), schedule.passes)
    rows = MESSAGE_BYTES * _written_messages(schedule, supplies) if schedule.stages_loop else 0
    return (passes * _written_stages(schedule) - 1) * costs.TURN_CODE + rows


def footprint(schedule: Schedule, supplies: Sequence[Supply]) -> Footprint:
    def in_a_pass(matrix: Matrix) -> Count:
        return schedule.bytes_of(matrix, [schedule.pass_axis])

    gathered: Count = 0
    staged: Count = 0
    for operand, source in zip(schedule.inputs, schedule.sources, strict=True):
        if operand.is_staged:
            staged = staged + np.where(source.in_place, 0, in_a_pass(operand.matrix))
        else:
            gathered = gathered + np.where(source.in_place, 0, schedule.bytes_of(operand.matrix))
    written = set(map(_written_by, schedule.stage))
    staged = staged + sum(map(in_a_pass, written - {schedule.sums}))

    on_matrix_unit = [step.c for step in schedule.multiplies if not step.kernel.is_vector]
    # Each of those shares no pair of elements with its A, which wastes half a pair or so.
    wasted = len(on_matrix_unit) * memory.ELEMENT
    interleaved = {*on_matrix_unit, *(step.source for step in schedule.stage if isinstance(step, Narrow))}
    result = np.where(schedule.sums_are_result, 0, result_lines(schedule) * schedule.result.line_bytes)
    parts = _received_parts_bytes(schedule)
    has_passes = schedule.passes > 1
    result_of_a_pass = result / schedule.passes if isinstance(schedule.finish, Merge) else 0
    stored = sum(supply.stored for supply in supplies)
    strips = schedule.axes[schedule.stage_axis].block
    return Footprint(
        held=stored + in_a_pass(schedule.sums) + wasted + np.where(has_passes, result, 0),
        gathered=gathered,
        per_strip=staged / strips,
        finishing=np.where(has_passes, result_of_a_pass, parts + result),
        interleaved=in_a_pass(schedule.sums) if schedule.sums in on_matrix_unit else 0,
        interleaved_per_strip=sum(map(in_a_pass, interleaved - {schedule.sums})) / strips,
    )


def _written_by(step: Multiply | OnlineSoftmax | Narrow | Widen) -> Matrix:
    if isinstance(step, Multiply):
        return step.c
    return step.target if isinstance(step, Narrow | Widen) else step.weights
