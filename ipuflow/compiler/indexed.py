"""Lowering of reads and writes at positions that are known only when the program runs.

An exchange cannot depend on data. So the positions go to every tile that may be concerned, and each tile does
what falls within its own shard.
"""

import math
from dataclasses import replace

import numpy as np

from ipuflow.arrays import ceil_div, round_up
from ipuflow.compiler.kernel_writer import WORDS, KernelWriter, Level, scalar_type, vector_type
from ipuflow.compiler.plan import Sharded
from ipuflow.compiler.redistribute import redistribute
from ipuflow.compiler.reduce import reduced
from ipuflow.compiler.spread import SMALLEST_SHARD, spread, subdivide
from ipuflow.compiler.values import Values
from ipuflow.graph.nodes import Node
from ipuflow.layout import LINE, Cuts, Layout, at_rank, in_lines
from ipuflow.target import chip

_USEFUL_LINES = 2 * SMALLEST_SHARD  # a tile that reads or writes fewer spends most of its time on the call
_LARGE_SHARD = 1024  # lines
_LEVEL_COST = 100  # of summing the parts' results, in lines moved


def _axis(node: Node) -> int:
    return int(node.options["axis"]) + len(at_rank(node.shape)) - len(node.shape)


def _table_layout(values: Values, index: int, axis: int, count: int) -> Layout:
    """Where a tensor lies, or else a layout that suits touching `count` entries along an axis."""
    if layout := values.layout_of(index):
        return (subdivide(layout) if layout.copies > 1 else layout).without_empty_boxes()
    shape, tiles = at_rank(values.nodes[index].shape), values.builder.tiles
    minor = values.minor_of(index) or -1
    readers = {values.nodes[each].op for each in values.computation.consumers[index]}
    if readers & {"matmul", "transpose"} and len(shape) == 2 and axis == 0 and count * shape[1] <= LINE * _LARGE_SHARD:
        # An embedding that is also a product's weights: whole rows, in the sixteens that the matrix unit takes.
        strips = ceil_div(shape[0], LINE)
        parts = ceil_div(strips, ceil_div(strips, tiles))
        return Layout.over(
            np.arange(parts), shape, -1, [(0, Cuts.whole(strips).split(parts).in_elements(shape[0])), None]
        )
    smallest = int(np.clip(_USEFUL_LINES * shape[axis] // count, SMALLEST_SHARD, _LARGE_SHARD))
    layout = spread(shape, tiles, smallest, minor, whole=[axis]).without_empty_boxes()
    return _recut(layout, axis, min(tiles // layout.tiles.size, ceil_div(layout.lines, _LARGE_SHARD)), 1)


def _recut(layout: Layout, axis: int, parts: int, copies: int) -> Layout:
    size = in_lines(layout.shape, layout.minor)[axis]
    cuts = (*layout.cuts[:axis], Cuts.whole(size).split(min(parts, size)), *layout.cuts[axis + 1 :])
    grid = (*(len(each.starts) for each in cuts), copies)
    return replace(layout, cuts=cuts, tiles=np.arange(math.prod(grid)).reshape(grid))


def _for_reading(layout: Layout, axis: int, count: int, tiles: int) -> Layout:
    """The table stays where it is, unless it is better copied so that each copy serves some of the positions."""
    per_line = LINE if axis == layout.order[0] else 1
    across, size = layout.lines // layout.block[axis], in_lines(layout.shape, layout.minor)[axis]
    result, spare = across * ceil_div(count, per_line), tiles // (layout.tiles.size // layout.tiles.shape[axis])

    def cost(parts: np.typing.ArrayLike, copies: np.typing.ArrayLike) -> np.typing.NDArray[np.float64]:
        lines = np.maximum(np.divide(result, copies), across * min(count, LINE) / per_line)
        return np.asarray(lines + np.greater(parts, 1) * (2 * lines + _LEVEL_COST))

    parts = np.arange(1, min(spare, size) + 1)
    copies = np.minimum(spare // parts, min(ceil_div(count, LINE), ceil_div(result, _USEFUL_LINES)))
    costs = cost(parts, copies) + across * ceil_div(size, parts) + _LEVEL_COST
    best = int(np.argmin(costs))
    if cost(layout.tiles.shape[axis], 1) <= costs[best]:
        return layout
    return _recut(layout, axis, int(parts[best]), int(copies[best]))


def _positions_layout(node: Node, tiles: np.typing.NDArray[np.int64], strips: Cuts) -> Layout:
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


def lower_take(values: Values, node: Node) -> Sharded:
    """Also dynamic_slice. A tile writes zeros for what it does not have, so the parts' results can be summed."""
    builder, axis, (table_node, positions_node) = values.builder, _axis(node), node.inputs
    shape = at_rank(node.shape)
    count, home = shape[axis], _table_layout(values, table_node, axis, shape[axis])
    layout = _for_reading(home, axis, count, builder.tiles)
    strips = Cuts.whole(ceil_div(count, LINE)).split(layout.copies)
    wanted = _positions_layout(values.nodes[positions_node], layout.tiles, strips)
    table, positions = values.fetch([(table_node, layout), (positions_node, wanted)])

    elements = strips.in_elements(count)
    taken = strips if axis == layout.order[0] else Cuts.of(elements.starts, elements.stops)
    parts, rank = layout.tiles.shape[axis], len(shape)
    axes = [(rank, taken) if each == axis else (each, cuts) for each, cuts in enumerate(layout.cuts)]
    stacked = Layout.over(layout.tiles, (parts, *shape), layout.minor, [(axis, Cuts.whole(parts).split(parts)), *axes])
    partial = builder.allocate("result", stacked, node.dtype)
    one_part = replace(partial, layout=replace(layout, cuts=stacked.cuts[1:]))

    kernel, size = KernelWriter(builder, layout), layout.shape[axis]
    if node.op == "take":
        position = f"min(max(where(positions[j] < 0, positions[j] + {size}, positions[j]), 0), {size - 1})"
    else:
        first = kernel.scalar(np.resize(elements.starts, len(kernel.tiles)))
        position = f"min(max(positions[0], 0), {size - count}) + {first} + j"
    _write_take(kernel, one_part, table, positions, axis, position)
    result = reduced(builder, "sum", partial, [0])
    return replace(result, layout=result.layout.with_rank(rank))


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
    positions_node, updates_node = node.inputs[1:] if node.op == "scatter_add" else node.inputs[:0:-1]
    shape = at_rank(values.nodes[updates_node].shape)
    count, layout = shape[axis], _table_layout(values, target_node, axis, shape[axis])
    result = replace(builder.copied("result", values.fetch([(target_node, layout)])[0]), zero_padded=False)

    in_a_line, across = axis == layout.order[0], layout.lines // layout.block[axis]
    turn = round_up(ceil_div(_LARGE_SHARD * (LINE if in_a_line else 1), across), LINE)
    for first in range(0, count, turn):
        stop = min(count, first + turn)
        strips = Cuts.one(first // LINE, ceil_div(stop, LINE))
        entries = strips if in_a_line else Cuts.one(first, stop)
        axes = [(len(shape), entries) if each == axis else (each, cuts) for each, cuts in enumerate(layout.cuts)]
        wanted = [
            (updates_node, Layout.over(layout.tiles, shape, layout.minor, axes)),
            (positions_node, _positions_layout(values.nodes[positions_node], layout.tiles, strips)),
        ]
        if count <= turn:
            updates, positions = values.fetch(wanted)
        else:
            updates, positions = redistribute(builder, [(values.home(index), each) for index, each in wanted])
        size = layout.shape[axis]
        position = f"min(max(positions[0], 0), {size - count}) + {first} + j"
        if node.op == "scatter_add":
            position = f"where(positions[j] < 0, positions[j] + {size}, positions[j])"
        kernel = KernelWriter(builder, layout)
        _write_scatter(kernel, node.op, result, updates, positions, axis, stop - first, position)
    return result


def _write_scatter(
    kernel: KernelWriter,
    op: str,
    out: Sharded,
    updates: Sharded,
    positions: Sharded,
    axis: int,
    count: int,
    position: str,
) -> None:
    """The workers share the other axes, so that two never write one word."""
    in_a_line, adds, pair = axis == out.layout.order[0], op == "scatter_add", vector_type(out.dtype, 2)
    element = pair if in_a_line or adds else WORDS
    per_line = LINE // 2 if in_a_line or adds else out.line_bytes // 8
    kernel.array("out", out, element, "InOut")
    kernel.array("x", updates, scalar_type(out.dtype) if in_a_line else element)
    kernel.array("positions", positions, "int32")
    first, extent = map(kernel.scalar, out.layout.spans(axis))
    written, read = (int(each.layout.strides[axis]) * per_line for each in (out, updates))
    with kernel.loops(_levels(axis, per_line, out=out, x=updates)) as at, kernel.suite(f"for j in range({count})"):
        kernel.write(f"at = {position} - {first}")
        with kernel.suite(f"if 0 <= at and at < {extent}"):
            if in_a_line:
                kernel.write(f"word = {at['out']} + (at >> 4) * {written} + ((at & 15) >> 1)")
                new = f"{'out[word] + ' * adds}x[2 * ({at['x']} + (j >> 4) * {read}) + (j & 15)]"
                kernel.write(f"out[word] = where(i32v2(0, 1) == (at & 1), {new}, out[word])")
            else:
                kernel.write(f"out[{at['out']} + at * {written}] {'+' * adds}= x[{at['x']} + j * {read}]")
    kernel.call(op, updates.layout.lines * LINE * 12, math.prod(updates.layout.shape) * adds)
