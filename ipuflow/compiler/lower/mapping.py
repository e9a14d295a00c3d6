"""Lowering of `map`. Each call sees its row of each operand as one unbroken run of memory."""

import itertools
from dataclasses import replace

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, expand, ints
from ipuflow.compiler.builder import CALL_CYCLES, Builder, Loop
from ipuflow.compiler.lower.placing import brought
from ipuflow.compiler.plan.plan import UNIT, Compute, Sharded
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitives.control import RESULT
from ipuflow.ir.primitives.tiles import PLACE, KernelArgument
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.target.layout import LINE, Cuts, Layout

_CYCLES_AN_ELEMENT = 100  # a guess that only decides how long the host waits
_SMALLEST_APART = 2048  # bytes. A kernel cannot gain from separate memory elements with less
_PEAKS = {"float32": 4, "float16": 8}  # FLOP a cycle, without the matrix unit


def lower_map(values: Values, node: Node) -> None:
    builder, index, arguments = values.builder, values.builder.node, node.options.arguments
    tiles, rows = _tiles_and_rows(values, node)
    arrays = [each for each in arguments if each.access]
    layouts, inputs = [_layout(each, tiles, rows) for each in arrays], iter(node.inputs)
    given = [
        None if a.access == "Out" else brought(values, next(inputs), b) for a, b in zip(arrays, layouts, strict=True)
    ]
    blocks = [_block(builder, *each) for each in zip(arrays, layouts, given, strict=True)]
    _keep_apart(builder, blocks, node.options.apart)
    _call(builder, node, tiles, rows, blocks)

    written = [block for block, each in zip(blocks, arrays, strict=True) if each.is_written]
    for result in values.computation.consumers[index]:
        values.placed[result] = _turned(builder, written[values.nodes[result].options.position], to_rows=False)


def lower_result(values: Values, node: Node) -> None:
    """Its `map` has given it a place."""


def _tiles_and_rows(values: Values, node: Node) -> tuple[Ints, Cuts]:
    """Those that were asked for; or else where an operand's rows lie already; or else the first tiles."""
    count, grid = len(node.options.choice), node.options.grid
    if grid is None:
        lying = (_where_rows_lie(values, each) for each in node.inputs if values.nodes[each].shape[0] == count)
        for layout in filter(None, lying):
            return layout.tiles.ravel(), Cuts.of(layout.cuts[0].starts, layout.cuts[0].stops)
    tiles = ints(np.arange(values.builder.tiles) if grid is None else grid)[:count]
    return tiles, Cuts.whole(count).split(len(tiles))


def _where_rows_lie(values: Values, index: int) -> Layout | None:
    """Only what the user has put somewhere counts, so that the compiler's own choices never gather rows on a tile."""
    node = values.nodes[index]
    if node.primitive is RESHAPE and not values.found(index):
        index = node.inputs[0]
    if not (value := values.found(index)) or value.layout.shape[0] != node.shape[0]:
        return None
    layout = value.layout.without_empty_boxes()
    if layout.tiles.size != len(layout.tiles) or layout.order[0] == 0:
        return None
    is_pinned = values.nodes[values.origin(index)].primitive in (PLACE, RESULT)
    return layout if is_pinned or layout.block[0] == 1 else None


def _layout(argument: KernelArgument, tiles: Ints, rows: Cuts) -> Layout:
    is_shared = argument.matrix[0] < rows.stops[-1]
    return Layout.over(tiles, argument.matrix, -1, [None if is_shared else (0, rows), None])


def _block(builder: Builder, argument: KernelArgument, layout: Layout, given: Sharded | None) -> Sharded:
    """What the kernel is given. It has the layout's size, but whole rows come one after another."""
    if given is None:
        return builder.allocate("result", layout, argument.dtype)
    block = _turned(builder, given, to_rows=True)
    if argument.is_written and block is given:
        with builder.because("keep the old value of what a kernel changes"):
            return replace(builder.copied("result", given), zero_padded=False)
    return block


def _turned(builder: Builder, source: Sharded, to_rows: bool) -> Sharded:
    """A shard has the first line of every row, then the second, and so on. This turns it into whole rows, or back."""
    rows, lines = source.layout.block
    if 1 in (rows, lines):
        return source
    target, units = builder.allocate("rows", source.layout, source.dtype), source.line_bytes // UNIT
    direction = 1 if to_rows else -1
    loops = [Loop(rows, *(lines * units, units)[::direction]), Loop(lines, *(units, rows * units)[::direction])]
    with builder.because("rearrange the rows that share a tile"):
        tiles = source.layout.holders.tiles.ravel()
        builder.copy_nest(tiles, (target, 0), (source, 0), [*loops, Loop(units, 1, 1)])
    return target


def _keep_apart(builder: Builder, blocks: list[Sharded], is_required: bool) -> None:
    """One instruction can reach several arrays only if they are in different memory elements."""
    chosen = {each.buffer for each in blocks if is_required or (builder.roomy and each.shard_bytes >= _SMALLEST_APART)}
    builder.apart += itertools.combinations(sorted(chosen), 2)


def _call(builder: Builder, node: Node, tiles: Ints, rows: Cuts, blocks: list[Sharded]) -> None:
    """One step for each kernel. Nothing makes tiles wait between such steps, so they all run at once."""
    arguments: tuple[KernelArgument, ...] = node.options.arguments
    owner, within = expand(rows.sizes)
    offsets = [within * each.layout.block[1] * each.line_bytes * (each.layout.block[0] > 1) for each in blocks]
    scalars = [np.broadcast_to(_words(each), len(owner)) for each in arguments if not each.access]
    positions = tuple(sorted(range(len(arguments)), key=lambda position: not arguments[position].access))
    cycles = node.options.cycles or _CYCLES_AN_ELEMENT * LINE * max(each.layout.block[1] for each in blocks)
    peak = max(_PEAKS.get(each.dtype, 0) for each in blocks)

    for number, symbol in enumerate(node.options.kernels):
        calls = np.flatnonzero(node.options.choice == number)
        builder.call(
            symbol,
            tiles[owner[calls]],
            [(block, offset[calls]) for block, offset in zip(blocks, offsets, strict=True)],
            *(each[calls] for each in scalars),
            cycles=(CALL_CYCLES + cycles) * rows.block,
            flops=ceil_div(node.options.flops * len(calls), len(owner)),
            peak=peak,
        )
        step = builder.steps[-1]
        assert isinstance(step, Compute)
        builder.steps[-1] = replace(step, positions=positions)


def _words(scalar: KernelArgument) -> Ints:
    assert scalar.values is not None
    return ints(scalar.values.view(f"u{scalar.values.itemsize}"))
