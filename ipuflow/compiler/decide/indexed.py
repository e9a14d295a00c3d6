"""Layouts for reads and writes at positions that are known only when the program runs.

An exchange cannot depend on data. So the positions go to every tile that may be concerned, and each tile does
what falls within its own shard.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ipuflow.base.arrays import Ints, ceil_div, round_up
from ipuflow.compiler.decide.reductions import finish_reduction
from ipuflow.compiler.decide.work import Duplicate, Scatter, Take, Zeros
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import Group, PlacedTensor
from ipuflow.compiler.plan.buffers import line_bytes
from ipuflow.compiler.plan.spread import SMALLEST_SHARD, share_out, spread, subdivide
from ipuflow.compiler.products.budget import MemoryBudget
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import STATE, VARIABLE
from ipuflow.ir.primitives.indexing import DYNAMIC_SLICE, DYNAMIC_UPDATE, SCATTER_ADD
from ipuflow.ir.primitives.products import MATMUL
from ipuflow.ir.primitives.reductions import SUM
from ipuflow.ir.primitives.views import TRANSPOSE
from ipuflow.ir.types import Shape
from ipuflow.target.layout import LINE, Cuts, Layout, at_rank, axis_at_rank, in_lines

_USEFUL_LINES = 2 * SMALLEST_SHARD  # a tile that reads or writes fewer spends most of its time on the call
_LARGE_SHARD = 1024  # lines
_MOST_WIDTH_PARTS = 8
_MOST_LEAN_WIDTH_PARTS = 32
WIDTH_PART_COST = 0.04  # of a product's time, to add up one more part of each sum
LEVEL_COST = 100  # of summing the parts' results, in lines moved


def decide_take(decider: Decider, index: int) -> PlacedTensor:
    """Also dynamic_slice."""
    node = decider.nodes[index]
    table, positions = node.inputs
    axis = _axis(node)
    shape = at_rank(node.shape)
    count = shape[axis]
    layout = _shared_out(table_layout(decider, table, axis, count), axis, count, decider.tiles)
    strips = Cuts.whole(ceil_div(count, LINE)).split(layout.copies)
    wanted = [(table, layout), (positions, positions_layout(decider.nodes[positions], layout.tiles, strips))]
    result = _entries_layout(layout, axis, shape, strips)
    work = Take(axis, node.primitive is DYNAMIC_SLICE, node.options.clips, strips, result)
    return sum_of_copies(decider, index, decider.compute(index, work, decider.fetch(index, wanted), work.result))


def decide_scatter(decider: Decider, index: int) -> PlacedTensor:
    """The scatters, and dynamic_update."""
    node = decider.nodes[index]
    target, updates, _ = _scatter_operands(node)
    axis = _axis(node)
    layout = table_layout(decider, target, axis, at_rank(decider.nodes[updates].shape)[axis])
    if node.primitive is DYNAMIC_UPDATE and (present := _stored_copies(decider, target)):
        layout = present  # every copy is updated
    result = decider.compute(index, Duplicate("result"), decider.fetch(index, [(target, layout)]), layout)
    scatter_into(decider, index, result, layout)
    return result


def _scatter_operands(node: Node) -> tuple[int, int, int]:
    """The target, the updates and the positions."""
    target, second, third = node.inputs
    return (target, second, third) if node.primitive is DYNAMIC_UPDATE else (target, third, second)


def scatter_into(decider: Decider, index: int, result: PlacedTensor, layout: Layout) -> None:
    """Change `result`, whose boxes are those of `layout`. Many updates are taken in turns, as a tile sees all."""
    node = decider.nodes[index]
    _, updates, positions = _scatter_operands(node)
    axis = _axis(node)
    shape = at_rank(decider.nodes[updates].shape)
    count = shape[axis]
    turn = round_up(ceil_div(_LARGE_SHARD * _entries_in_a_line(layout, axis), layout.lines // layout.block[axis]), LINE)
    for first in range(0, count, turn):
        stop = min(count, first + turn)
        strips = Cuts.one(first // LINE, ceil_div(stop, LINE))
        wanted = [
            (updates, _entries_layout(replace(layout, tiles=layout.tiles[..., None, :]), axis, shape, strips)),
            (positions, positions_layout(decider.nodes[positions], layout.tiles, strips)),
        ]
        if count <= turn:
            operands = decider.fetch(index, wanted)
        else:  # these are only parts of the tensors, which no other reader may take for copies of them
            operands = decider.rearrange(index, [(decider.place_anywhere(source), part) for source, part in wanted])
        work = Scatter(axis, node.op, node.options.clips, count, Cuts.one(first, stop))
        decider.add(Group(work, (result, *operands), (), index))


def decide_tally(decider: Decider, index: int) -> PlacedTensor:
    """Many updates, added to zeros. Each copy of the result takes some of them, and the copies are summed."""
    node = decider.nodes[index]
    positions, updates = node.inputs
    axis = _axis(node)
    shape = at_rank(decider.nodes[updates].shape)
    count = shape[axis]
    layout = _shared_out(_suited_layout(at_rank(node.shape), -1, axis, 1, decider.tiles), axis, count, decider.tiles)
    strips = Cuts.whole(ceil_div(count, LINE)).split(layout.copies)
    wanted = [
        (updates, _entries_layout(layout, axis, shape, strips)),
        (positions, positions_layout(decider.nodes[positions], layout.tiles, strips)),
    ]
    operands = decider.fetch(index, wanted)
    partial = decider.compute(index, Zeros(layout, node.dtype), [], layout)
    work = Scatter(axis, SCATTER_ADD.name, node.options.clips, count, strips.in_elements(count))
    decider.add(Group(work, (partial, *operands), (), index))
    return sum_of_copies(decider, index, partial)


def _axis(node: Node) -> int:
    return axis_at_rank(node.shape, node.options.axis)


def _entries_in_a_line(layout: Layout, axis: int) -> int:
    return LINE if axis == layout.order[0] else 1


def _stored_copies(decider: Decider, index: int) -> Layout | None:
    """The layout of a state or a variable that has copies, or of an update of one."""
    value = decider.found(index)
    is_stored = decider.nodes[decider.origin(index)].primitive in (STATE, VARIABLE, DYNAMIC_UPDATE)
    return value.layout if value and is_stored and value.layout.copies > 1 and not decider.is_scalar(index) else None


def table_layout(decider: Decider, index: int, axis: int, count: int) -> Layout:
    """Where a tensor lies, or else a layout for touching `count` entries along an axis."""
    if layout := _stored_copies(decider, index):
        return replace(layout, tiles=layout.tiles[..., :1])
    if layout := decider.layout_of(index):
        return (subdivide(layout) if layout.copies > 1 else layout).without_empty_boxes()
    shape = at_rank(decider.nodes[index].shape)
    readers = (decider.nodes[reader].primitive for reader in decider.computation.consumers[index])
    is_multiplied = any(reader in (MATMUL, TRANSPOSE) for reader in readers)
    if is_multiplied and len(shape) == 2 and axis == 0 and count * shape[1] <= LINE * _LARGE_SHARD:
        return _multiplied_table_layout(shape, decider.tiles, decider.is_crowded and not decider.strategy.is_roomy)
    most_lines = _LARGE_SHARD
    node = decider.nodes[decider.origin(index)]
    if node.has(Trait.RESIDENT | Trait.STORAGE):  # it must leave room for the others that stay on its tiles
        share = MemoryBudget(decider, range(decider.tiles)).for_operand(index).share
        most_lines = int(np.clip(share // line_bytes(node.dtype), SMALLEST_SHARD, _LARGE_SHARD))
    return _suited_layout(shape, decider.minor_of(index) or -1, axis, count, decider.tiles, most_lines)


def _multiplied_table_layout(shape: Shape, tiles: int, saves_memory: bool) -> Layout:
    """For an embedding that is also a product's weights. Its rows are cut in the sixteens that the product takes.

    Cutting its width too gives the product sums to add, but evens out the tiles' shares and shortens a lookup.
    """
    rows, width = shape
    row_strips, width_strips = ceil_div(rows, LINE), ceil_div(width, LINE)
    most_parts = _MOST_LEAN_WIDTH_PARTS if saves_memory else _MOST_WIDTH_PARTS
    (across,) = share_out([width_strips], np.arange(1, min(most_parts, tiles) + 1))
    (down,) = share_out([row_strips], tiles // across)
    lines = LINE * ceil_div(row_strips, down) * ceil_div(width_strips, across)
    if saves_memory:  # a lookup of 16 rows needs room for them twice on each tile, to sum the tiles' results
        best = np.argmin(lines + 2 * LINE * ceil_div(width_strips, across))
    else:
        best = np.argmin(lines * (1 + WIDTH_PART_COST * across) + np.where(across > 1, 2 * LEVEL_COST, 0))
    cuts = (
        Cuts.whole(row_strips).split(int(down[best])).in_elements(rows),
        Cuts.whole(width_strips).split(int(across[best])),
    )
    return Layout(shape, -1, cuts, np.arange(down[best] * across[best]).reshape(down[best], across[best], 1))


def _suited_layout(
    shape: Shape, minor: int, axis: int, count: int, tiles: int, most_lines: int = _LARGE_SHARD
) -> Layout:
    smallest = int(np.clip(_USEFUL_LINES * shape[axis] // count, SMALLEST_SHARD, most_lines))
    layout = spread(shape, tiles, smallest, minor, whole=[axis]).without_empty_boxes()
    return _recut(layout, axis, min(tiles // layout.tiles.size, ceil_div(layout.lines, _LARGE_SHARD)), 1)


def _recut(layout: Layout, axis: int, parts: int, copies: int) -> Layout:
    size = in_lines(layout.shape, layout.minor)[axis]
    cuts = (*layout.cuts[:axis], Cuts.whole(size).split(min(parts, size)), *layout.cuts[axis + 1 :])
    grid = (*(len(along.starts) for along in cuts), copies)
    return replace(layout, cuts=cuts, tiles=np.arange(math.prod(grid)).reshape(grid))


def _shared_out(layout: Layout, axis: int, count: int, tiles: int) -> Layout:
    """The table stays where it is, unless it is better copied so that each copy serves some of the positions."""
    per_line = _entries_in_a_line(layout, axis)
    across = layout.lines // layout.block[axis]
    size = in_lines(layout.shape, layout.minor)[axis]
    result_lines = across * ceil_div(count, per_line)
    spare = tiles // (layout.tiles.size // layout.tiles.shape[axis])  # for each box of the other axes

    def cost(parts: ArrayLike, copies: ArrayLike) -> NDArray[np.float64]:
        lines = np.maximum(np.divide(result_lines, copies), across * min(count, LINE) / per_line)
        return np.where(np.greater(parts, 1), 3 * lines + LEVEL_COST, lines)

    parts = np.arange(1, min(spare, size) + 1)
    copies = np.minimum(spare // parts, min(ceil_div(count, LINE), ceil_div(result_lines, _USEFUL_LINES)))
    costs = cost(parts, copies) + across * ceil_div(size, parts) + LEVEL_COST
    best = int(np.argmin(costs))
    if cost(layout.tiles.shape[axis], 1) <= costs[best]:
        return layout
    return _recut(layout, axis, int(parts[best]), int(copies[best]))


def positions_layout(node: Node, tiles: Ints, strips: Cuts) -> Layout:
    """A scalar start on every tile, or else one interval of the indices for each entry of the tiles' last axis."""
    shape = at_rank(node.shape)
    return Layout.over(tiles, shape, -1, [None, (tiles.ndim - 1, strips) if shape[1] > 1 else None])


def _entries_layout(layout: Layout, axis: int, shape: Shape, strips: Cuts) -> Layout:
    """For a tensor with an entry for each position. Each copy of `layout` has one interval of them."""
    elements = strips.in_elements(shape[axis])
    axes = list(enumerate(layout.cuts))
    axes[axis] = (len(shape), strips if axis == layout.order[0] else Cuts.of(elements.starts, elements.stops))
    return Layout.over(layout.tiles, shape, layout.minor, axes)


def sum_of_copies(decider: Decider, index: int, partial: PlacedTensor) -> PlacedTensor:
    layout = partial.layout
    first_axis = Cuts.whole(layout.copies).split(layout.copies)
    tiles = np.moveaxis(layout.tiles, -1, 0)[..., None]
    by_copy = Layout((layout.copies, *layout.shape), layout.minor, (first_axis, *layout.cuts), tiles)
    result = finish_reduction(decider, index, SUM, replace(partial, layout=by_copy), (0,))
    return replace(result, layout=result.layout.with_rank(len(layout.shape)))
