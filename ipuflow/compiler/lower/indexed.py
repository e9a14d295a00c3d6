"""Lowering of reads and writes at positions that are known only when the program runs.

An exchange cannot depend on data. So the positions go to every tile that may be concerned, and each tile does
what falls within its own shard.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ipuflow.base.arrays import Ints, ceil_div, round_up
from ipuflow.compiler.builder import Builder
from ipuflow.compiler.kernelgen.kernel_writer import WORDS, KernelWriter, Level, scalar_type, vector_type
from ipuflow.compiler.lower.reduce import reduced
from ipuflow.compiler.move.redistribute import redistribute
from ipuflow.compiler.plan.plan import UNIT, Sharded
from ipuflow.compiler.plan.spread import SMALLEST_SHARD, spread, subdivide
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitives.indexing import SCATTER_ADD, TAKE
from ipuflow.ir.primitives.products import MATMUL
from ipuflow.ir.primitives.views import TRANSPOSE
from ipuflow.ir.types import Shape
from ipuflow.target import chip
from ipuflow.target.layout import LINE, Cuts, Layout, at_rank, axis_at_rank, in_lines

_USEFUL_LINES = 2 * SMALLEST_SHARD  # a tile that reads or writes fewer spends most of its time on the call
_LARGE_SHARD = 1024  # lines
_LEVEL_COST = 100  # of summing the parts' results, in lines moved


def _axis(node: Node) -> int:
    return axis_at_rank(node.shape, node.options.axis)


def _table_layout(values: Values, index: int, axis: int, count: int) -> Layout:
    """Where a tensor lies, or else a layout for touching `count` entries along an axis."""
    if layout := values.layout_of(index):
        return (subdivide(layout) if layout.copies > 1 else layout).without_empty_boxes()
    shape, tiles = at_rank(values.nodes[index].shape), values.builder.tiles
    minor = values.minor_of(index) or -1
    readers = {values.nodes[each].primitive for each in values.computation.consumers[index]}
    if readers & {MATMUL, TRANSPOSE} and len(shape) == 2 and axis == 0 and count * shape[1] <= LINE * _LARGE_SHARD:
        # An embedding that is also a product's weights: whole rows, in the sixteens that the matrix unit takes.
        strips = ceil_div(shape[0], LINE)
        parts = ceil_div(strips, ceil_div(strips, tiles))
        return Layout.over(
            np.arange(parts), shape, -1, [(0, Cuts.whole(strips).split(parts).in_elements(shape[0])), None]
        )
    return _suited_layout(shape, minor, axis, count, tiles)


def _suited_layout(shape: Shape, minor: int, axis: int, count: int, tiles: int) -> Layout:
    smallest = int(np.clip(_USEFUL_LINES * shape[axis] // count, SMALLEST_SHARD, _LARGE_SHARD))
    layout = spread(shape, tiles, smallest, minor, whole=[axis]).without_empty_boxes()
    return _recut(layout, axis, min(tiles // layout.tiles.size, ceil_div(layout.lines, _LARGE_SHARD)), 1)


def _recut(layout: Layout, axis: int, parts: int, copies: int) -> Layout:
    size = in_lines(layout.shape, layout.minor)[axis]
    cuts = (*layout.cuts[:axis], Cuts.whole(size).split(min(parts, size)), *layout.cuts[axis + 1 :])
    grid = (*(len(each.starts) for each in cuts), copies)
    return replace(layout, cuts=cuts, tiles=np.arange(math.prod(grid)).reshape(grid))


def _shared_out(layout: Layout, axis: int, count: int, tiles: int) -> Layout:
    """The table stays where it is, unless it is better copied so that each copy serves some of the positions."""
    per_line = LINE if axis == layout.order[0] else 1
    across, size = layout.lines // layout.block[axis], in_lines(layout.shape, layout.minor)[axis]
    result, spare = across * ceil_div(count, per_line), tiles // (layout.tiles.size // layout.tiles.shape[axis])

    def cost(parts: ArrayLike, copies: ArrayLike) -> NDArray[np.float64]:
        lines = np.maximum(np.divide(result, copies), across * min(count, LINE) / per_line)
        return np.asarray(lines + np.greater(parts, 1) * (2 * lines + _LEVEL_COST))

    parts = np.arange(1, min(spare, size) + 1)
    copies = np.minimum(spare // parts, min(ceil_div(count, LINE), ceil_div(result, _USEFUL_LINES)))
    costs = cost(parts, copies) + across * ceil_div(size, parts) + _LEVEL_COST
    best = int(np.argmin(costs))
    if cost(layout.tiles.shape[axis], 1) <= costs[best]:
        return layout
    return _recut(layout, axis, int(parts[best]), int(copies[best]))


def _positions_layout(node: Node, tiles: Ints, strips: Cuts) -> Layout:
    """A scalar start on every tile, or else one interval of the indices for each entry of the tiles' last axis."""
    shape = at_rank(node.shape)
    return Layout.over(tiles, shape, -1, [None, (tiles.ndim - 1, strips) if shape[1] > 1 else None])


def _levels(axis: int, per_line: int, **tensors: Sharded) -> list[Level]:
    """The loops over all of one entry along an axis. The tensors agree on every other axis."""
    layout = next(iter(tensors.values())).layout
    levels = [
        Level(layout.block[each], {name: int(value.layout.strides[each]) * per_line for name, value in tensors.items()})
        for each in layout.order
        if each != axis
    ]
    return levels + [Level(per_line, dict.fromkeys(tensors, 1))] * (axis != layout.order[0])


def _entries(layout: Layout, axis: int, shape: Shape, strips: Cuts) -> Layout:
    """For a tensor with an entry for each position. Each copy of `layout` has one interval of them."""
    elements = strips.in_elements(shape[axis])
    taken = strips if axis == layout.order[0] else Cuts.of(elements.starts, elements.stops)
    return Layout.over(
        layout.tiles,
        shape,
        layout.minor,
        [(len(shape), taken) if each == axis else (each, cuts) for each, cuts in enumerate(layout.cuts)],
    )


def _stacked(layout: Layout) -> Layout:
    """With the copies as the entries of a new first axis."""
    first = Cuts.whole(layout.copies).split(layout.copies)
    tiles = np.moveaxis(layout.tiles, -1, 0)[..., None]
    return Layout((layout.copies, *layout.shape), layout.minor, (first, *layout.cuts), tiles)


def _summed(builder: Builder, partial: Sharded) -> Sharded:
    """Each copy holds one term."""
    result = reduced(builder, "sum", replace(partial, layout=_stacked(partial.layout)), [0])
    return replace(result, layout=result.layout.with_rank(len(partial.layout.shape)))


def lower_take(values: Values, node: Node) -> Sharded:
    """Also dynamic_slice. A tile writes zeros for what it does not have, so the parts' results can be summed."""
    builder, axis, (table_node, positions_node) = values.builder, _axis(node), node.inputs
    count = at_rank(node.shape)[axis]
    layout = _shared_out(_table_layout(values, table_node, axis, count), axis, count, builder.tiles)
    strips = Cuts.whole(ceil_div(count, LINE)).split(layout.copies)
    wanted = _positions_layout(values.nodes[positions_node], layout.tiles, strips)
    table, positions = values.fetch([(table_node, layout), (positions_node, wanted)])
    partial = builder.allocate("result", _entries(layout, axis, at_rank(node.shape), strips), node.dtype)

    kernel, size = KernelWriter(builder, layout), layout.shape[axis]
    if node.primitive is TAKE:
        position = f"min(max({_wrapped(size)}, 0), {size - 1})"
    else:
        position = _following(size, count, kernel.scalar(np.resize(strips.starts * LINE, len(kernel.tiles))))
    _write_take(kernel, partial, table, positions, axis, position)
    return _summed(builder, partial)


def _wrapped(size: int) -> str:
    return f"where(positions[j] < 0, positions[j] + {size}, positions[j])"


def _following(size: int, count: int, first: int | str) -> str:
    return f"min(max(positions[0], 0), {size - count}) + {first} + j"


def _write_take(
    kernel: KernelWriter, out: Sharded, table: Sharded, positions: Sharded, axis: int, position: str
) -> None:
    in_a_line, count = axis == table.layout.order[0], out.layout.block[axis]
    per_line = LINE if in_a_line else table.line_bytes // 8
    kernel.array("out", out, vector_type(out.dtype, 2) if in_a_line else WORDS, "Out")
    kernel.array("x", table, scalar_type(table.dtype) if in_a_line else WORDS)
    kernel.array("positions", positions, "int32")
    first, extent = map(kernel.scalar, table.layout.spans(axis))
    written, read = (int(each.layout.strides[axis]) * per_line for each in (out, table))
    levels = _levels(axis, per_line, out=out, x=table)
    if in_a_line:
        levels = [level._replace(strides={**level.strides, "out": level.strides["out"] // 2}) for level in levels]
        levels += [Level(count, {"out": written // 2, "j": LINE}), Level(LINE // 2, {"out": 1, "j": 2})]
        with kernel.loops(levels) as at:
            for lane in range(2):
                kernel.write(f"j = {at['j']} + {lane}")
                kernel.write(f"at, lane{lane} = {position} - {first}, {scalar_type(out.dtype)}(0)")
                with kernel.suite(f"if 0 <= at and at < {extent}"):
                    kernel.write(f"lane{lane} = x[{at['x']} + (at >> 4) * {read} + (at & 15)]")
            kernel.write(f"out[{at['out']}] = {vector_type(out.dtype, 2)}(lane0, lane1)")
    else:
        is_many = count >= chip.WORKERS
        with kernel.suite(f"for j in {'parallel' if is_many else 'range'}({count})"):
            kernel.write(f"at = {position} - {first}")
            start = {"out": f"{written} * j", "x": f"{read} * at"}
            for heading, value in ((f"if 0 <= at and at < {extent}", "x[{}]"), ("else", f"{WORDS}(0)")):
                with kernel.suite(heading), kernel.loops(levels, start, shared=not is_many) as at:
                    kernel.write(f"out[{at['out']}] = {value.format(at['x'])}")
    kernel.call("take", out.layout.lines * per_line * (16 if in_a_line else 2) + 20 * count)


def lower_scatter(values: Values, node: Node) -> Sharded:
    """scatter_add and dynamic_update. Many updates are taken in turns, since each tile must see them all."""
    builder, axis, target_node = values.builder, _axis(node), node.inputs[0]
    positions_node, updates_node = node.inputs[1:] if node.primitive is SCATTER_ADD else node.inputs[:0:-1]
    shape = at_rank(values.nodes[updates_node].shape)
    count, layout = shape[axis], _table_layout(values, target_node, axis, shape[axis])
    result = replace(builder.copied("result", values.fetch([(target_node, layout)])[0]), zero_padded=False)

    across = layout.lines // layout.block[axis]
    turn = round_up(ceil_div(_LARGE_SHARD * (LINE if axis == layout.order[0] else 1), across), LINE)
    for first in range(0, count, turn):
        stop = min(count, first + turn)
        strips = Cuts.one(first // LINE, ceil_div(stop, LINE))
        wanted = [
            (updates_node, _entries(layout, axis, shape, strips)),
            (positions_node, _positions_layout(values.nodes[positions_node], layout.tiles, strips)),
        ]
        if count <= turn:
            updates, positions = values.fetch(wanted)
        else:
            updates, positions = redistribute(builder, [(values.home(index), each) for index, each in wanted])
        adds, size = node.primitive is SCATTER_ADD, layout.shape[axis]
        position = _wrapped(size) if adds else _following(size, count, first)
        _write_scatter(KernelWriter(builder, layout), adds, result, updates, positions, axis, stop - first, position)
    return result


def lower_tally(values: Values, node: Node) -> Sharded:
    """Many updates, added to zeros. Each copy of the result takes some of them, and the copies are summed."""
    builder, axis, (positions_node, updates_node) = values.builder, _axis(node), node.inputs
    shape = at_rank(values.nodes[updates_node].shape)
    layout = _shared_out(
        _suited_layout(at_rank(node.shape), -1, axis, 1, builder.tiles), axis, shape[axis], builder.tiles
    )
    strips = Cuts.whole(ceil_div(shape[axis], LINE)).split(layout.copies)
    wanted = _positions_layout(values.nodes[positions_node], layout.tiles, strips)
    updates, positions = values.fetch([(updates_node, _entries(layout, axis, shape, strips)), (positions_node, wanted)])
    partial, kernel = builder.allocate("result", layout, node.dtype), KernelWriter(builder, layout)
    builder.call_on_shards("fill", [partial], partial.shard_bytes // UNIT, 0)
    counts = np.resize(strips.in_elements(shape[axis]).sizes, len(kernel.tiles))
    _write_scatter(kernel, True, partial, updates, positions, axis, counts, _wrapped(layout.shape[axis]))
    return _summed(builder, partial)


def _write_scatter(
    kernel: KernelWriter,
    adds: bool,
    out: Sharded,
    updates: Sharded,
    positions: Sharded,
    axis: int,
    counts: ArrayLike,
    position: str,
) -> None:
    """The workers share the other axes, so that two never write one word."""
    in_a_line, pair = axis == out.layout.order[0], vector_type(out.dtype, 2)
    element = pair if in_a_line or adds else WORDS
    per_line = LINE // 2 if in_a_line or adds else out.line_bytes // 8
    kernel.array("out", out, element, "InOut")
    kernel.array("x", updates, scalar_type(out.dtype) if in_a_line else element)
    kernel.array("positions", positions, "int32")
    first, extent = map(kernel.scalar, out.layout.spans(axis))
    written, read = (int(each.layout.strides[axis]) * per_line for each in (out, updates))
    with (
        kernel.loops(_levels(axis, per_line, out=out, x=updates)) as at,
        kernel.suite(f"for j in range({kernel.scalar(counts)})"),
    ):
        kernel.write(f"at = {position} - {first}")
        with kernel.suite(f"if 0 <= at and at < {extent}"):
            if in_a_line:
                kernel.write(f"word = {at['out']} + (at >> 4) * {written} + ((at & 15) >> 1)")
                new = f"{'out[word] + ' * adds}x[2 * ({at['x']} + (j >> 4) * {read}) + (j & 15)]"
                kernel.write(f"out[word] = where(i32v2(0, 1) == (at & 1), {new}, out[word])")
            else:
                kernel.write(f"out[{at['out']} + at * {written}] {'+' * adds}= x[{at['x']} + j * {read}]")
    kernel.call(
        "scatter_add" if adds else "dynamic_update",
        updates.layout.lines * LINE * 12,
        math.prod(updates.layout.shape) * adds,
    )
