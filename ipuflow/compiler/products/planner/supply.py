"""How each input reaches the tiles of a grid, and what that costs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import ceil_div, ints
from ipuflow.compiler.plan.spread import SMALLEST_SHARD
from ipuflow.compiler.products.planner import costs
from ipuflow.compiler.products.planner.operands import Place, Placed, Unplaced
from ipuflow.compiler.products.planner.schedule import Count, Matrix, Schedule, Source
from ipuflow.compiler.products.planner.slices import Slicing, best_slicing, slicing
from ipuflow.exchange.scheduling.pairing import SHORTEST_PAIRED
from ipuflow.target.layout import LINE, in_lines
from ipuflow.target.windows import Window

_FILLED_BYTES_A_CYCLE = 6
_LONG_MESSAGE = 8192  # bytes. Thinner slices of a stored operand only make more messages


class Supply(NamedTuple):
    """What one input costs the busiest tile, if it is gathered once."""

    gathering: Count  # cycles, without the phases' own
    saving: Count  # cycles less, if the two tiles of each pair need the same box
    messages: Count  # that the tile receives
    stored: Count  # bytes that lie on the tile throughout
    shortage: Count = 0  # bytes that the other stored tensors would lack
    uploaded: Count = 0  # bytes that the host sends to each of several tiles
    stacking: Count = 0  # cycles to make its stack
    stacking_messages: Count = 0


def choose_source(schedule: Schedule, number: int, place: Place, pool: int, prefers_stack: bool) -> Source:
    """In a loop of stages, each sender must hold the same share of every stage, at a constant stride.

    A box has that form if it is sliced by rows alone, and its stages run along its lines. Otherwise, or for the sake of
    longer messages if it `prefers_stack`, it is first copied to a stack.
    """
    matrix, is_staged, _ = schedule.inputs[number]
    if number == schedule.adopted:
        return Source(in_place=True)
    is_looped = is_staged and schedule.stages_loop
    is_stacked = is_looped and (prefers_stack or isinstance(place, Placed) or matrix.minor_axis != schedule.stage_axis)
    stack = _stack_slicing(schedule, matrix, pool) if is_stacked else None
    if isinstance(place, Placed):
        return Source(in_place=False, stack=stack)

    def price(way: Slicing) -> Count:
        return np.maximum(0, _shortage(place, way.lines * matrix.line_bytes) - place.leeway) + way.messages

    *rows, strips = schedule.block_of(matrix)
    size = schedule.bytes_of(matrix)
    boxes = math.prod(schedule.parts_of(matrix))
    most = np.minimum(pool // boxes, ceil_div(2 * size, min(place.share, _LONG_MESSAGE)))
    is_sliced_by_rows = is_looped and not is_stacked
    storage = slicing(strips, rows, 1, most) if is_sliced_by_rows else best_slicing(strips, rows, most, price)

    is_single = schedule.tiles == boxes
    may_stay = _fits(schedule, matrix, place) & (is_single | place.may_replicate)
    is_unsliced = is_single & (storage.lines * matrix.line_bytes == size)  # then moving it would save nothing
    return Source((may_stay | is_unsliced) & (not matrix.windows), storage, stack)


def _stack_slicing(schedule: Schedule, matrix: Matrix, pool: int) -> Slicing:
    *rows, strips = schedule.block_of(matrix, [schedule.stage_axis])
    boxes = math.prod(schedule.parts_of(matrix))
    most = np.minimum(pool // boxes, ceil_div(math.prod(rows) * strips, SMALLEST_SHARD))

    def price(way: Slicing) -> Count:
        words = way.lines * matrix.line_bytes / 4
        return schedule.stages * words + costs.MESSAGE_PRICE * way.messages

    return best_slicing(strips, rows, most, price)


def _fits(schedule: Schedule, matrix: Matrix, place: Unplaced) -> Count:
    """Whether each tile of the grid can store its whole box."""
    size = schedule.bytes_of(matrix)
    fits = (size <= place.share) | (place.may_replicate & (place.is_temporary | (size <= place.room_for_copies)))
    if place.headroom:
        is_single = schedule.tiles == math.prod(schedule.parts_of(matrix))
        fits |= is_single & (size <= ints(place.headroom)[schedule.tiles - 1])
    return fits


def _shortage(place: Unplaced, stored: Count) -> Count:
    return np.maximum(0, stored - place.share) * place.scarcity


def price_supply(schedule: Schedule, number: int, place: Place, pool: int) -> Supply:
    matrix = schedule.inputs[number].matrix
    source = schedule.sources[number]
    if isinstance(place, Placed):
        supply = _from_chip(schedule, matrix, source, place, pool)
    else:
        supply = _from_host(schedule, matrix, source, place)
    if matrix.windows:
        supply = supply._replace(gathering=supply.gathering + _filling(schedule, matrix))
    if source.stack is None:
        return supply

    # The stack takes the place of the stored tensor as the source of each stage.
    size = schedule.bytes_of(matrix)
    stacked = schedule.stages * source.stack.lines * matrix.line_bytes
    messages = schedule.stages * source.stack.messages
    gathering, saving = _moving(size, stacked, messages, messages)
    stacking_messages = 2 * schedule.stages * source.stack.runs  # sent and received
    stacking = costs.EMPTY_PHASE + costs.exchange_cycles(supply.stored / 4, stacked / 4, stacking_messages)
    stored = np.maximum(supply.stored, stacked) if place.is_temporary else supply.stored + stacked
    through_stack = supply._replace(
        gathering=gathering + _preparing(schedule, matrix, place, pool),
        saving=saving,
        messages=messages,
        stored=stored,
        stacking=stacking,
        stacking_messages=stacking_messages,
    )
    return Supply(*(np.where(source.in_place, one, other) for one, other in zip(supply, through_stack, strict=True)))


def _preparing(schedule: Schedule, matrix: Matrix, place: Place, pool: int) -> Count:
    """Cycles to turn an operand's lines and to clear their padding. The host does both for what it sends."""
    cycles: Count = 0
    if isinstance(place, Placed) and matrix.shape[matrix.minor] % LINE:
        cycles = costs.clearing_cycles(math.prod(schedule.block_of(matrix)[:-1]))
    if isinstance(place, Placed) and place.is_transposed:
        size = math.prod(in_lines(matrix.shape, matrix.minor)) * matrix.line_bytes
        cycles = cycles + costs.transposing_cycles(size, pool)
    return cycles


def _filling(schedule: Schedule, matrix: Matrix) -> Count:
    """Cycles to fill the padding round a box of images, if it lies in a corner."""
    if not any(window.before or window.after for window in matrix.windows):
        return 0
    *others, height, width, strips = schedule.block_of(matrix)
    down, across = (
        np.where(parts > 1, max(window.before, window.after), window.before + window.after)
        for window, parts in zip(matrix.windows, schedule.parts_of(matrix)[-3:-1], strict=True)
    )
    lines = math.prod(others) * strips * (down * width + across * height)
    return costs.STEP + 200 + lines * matrix.line_bytes / _FILLED_BYTES_A_CYCLE


def _from_chip(schedule: Schedule, matrix: Matrix, source: Source, place: Placed, pool: int) -> Supply:
    parts = schedule.parts_of(matrix)
    block = schedule.block_of(matrix)
    stored = place.lines * matrix.line_bytes
    preparing = _preparing(schedule, matrix, place, pool)
    if np.all(source.in_place):
        return Supply(preparing, saving=0, messages=0, stored=stored)
    if place.is_transposed or not place.parts:
        copies = schedule.tiles // math.prod(parts)
        messages = peers = np.minimum(ceil_div(math.prod(block), LINE), np.maximum(block[-1], copies))
    else:
        messages = _messages(place.parts, parts, block, matrix.row_windows)
        peers = np.maximum(messages, messages * math.prod(parts) / math.prod(place.parts))
    moving, saving = _moving(schedule.bytes_of(matrix), stored, messages, peers)
    return Supply(preparing + moving, saving, messages, stored)


def _from_host(schedule: Schedule, matrix: Matrix, source: Source, place: Unplaced) -> Supply:
    assert source.storage
    size = schedule.bytes_of(matrix)
    sliced_size = source.storage.lines * matrix.line_bytes
    shortage = _shortage(place, sliced_size)
    borrowed = np.minimum(shortage, place.leeway)
    is_whole = source.in_place & _fits(schedule, matrix, place)
    is_replicated = source.in_place & (schedule.tiles > math.prod(schedule.parts_of(matrix)))
    messages = source.storage.messages
    if matrix.windows:  # each row of pixels is a message
        *rows, _, strips = schedule.block_of(matrix)
        messages = np.maximum(messages, math.prod(rows) * strips)
    moving, saving = _moving(size, sliced_size, messages, messages)
    return Supply(
        gathering=np.where(source.in_place, 0, moving),
        saving=np.where(source.in_place, 0, saving),
        messages=np.where(source.in_place, 0, messages),
        stored=np.where(is_whole, size, sliced_size + borrowed),
        shortage=np.where(is_whole, 0, shortage - borrowed),
        uploaded=np.where(is_replicated, size, 0),
    )


def _moving(received: Count, sent: Count, messages: Count, peers: Count) -> tuple[Count, Count]:
    """From bytes to cycles, and the cycles that 64-bit items would save."""
    narrow = costs.exchange_cycles(sent / 4, received / 4, peers)
    wide = costs.exchange_cycles(sent / 4, received / 8, peers)
    return narrow, np.where(received >= 4 * SHORTEST_PAIRED * messages, narrow - wide, 0)


def _messages(
    stored_parts: Sequence[int], parts: Sequence[Count], block: Sequence[Count], row_windows: Sequence[Window | None]
) -> Count:
    """How many a tile receives, if an operand is cut evenly into `stored_parts` and is wanted in `parts`."""
    messages: Count = 1
    is_unbroken: Count = True
    innermost_first = (*reversed(range(len(parts) - 1)), -1)
    for axis in innermost_first:
        theirs, ours = stored_parts[axis], parts[axis]
        overlaps = ceil_div(theirs, ours) + ((theirs % ours > 0) & (ours % theirs > 0))
        window = (*row_windows, None)[axis]
        has_halo = window is not None and window.has_halo
        if has_halo:  # it comes from the neighbours on both sides
            overlaps = np.minimum(theirs, ceil_div(theirs, ours) + 2)
        messages = messages * np.where(is_unbroken, np.minimum(overlaps, block[axis]), block[axis])
        is_unbroken = is_unbroken & (theirs == ours) & (not has_halo)
    return messages
