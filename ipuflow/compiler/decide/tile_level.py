"""Layouts that the user has chosen: those of `place`, and of the arrays of `map`."""

from dataclasses import replace

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.compiler.decide.views import gather_view, is_deferred_view
from ipuflow.compiler.decide.work import KernelCalls
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import Group, PlacedTensor
from ipuflow.compiler.plan.spread import spread
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import RESULT
from ipuflow.ir.primitives.tiles import KernelArgument, Map
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.target.layout import Cuts, Layout, at_rank, grid_shape, in_lines


def tile_level_nodes(nodes: tuple[Node, ...]) -> frozenset[int]:
    """Those of the operations that the user has pinned, and of the views that they read."""
    pinned = [node for node in nodes if node.has(Trait.PINNED)]
    views = [nodes[index] for node in pinned for index in node.inputs if nodes[index].has(Trait.VIEW)]
    operations = {node.operation for node in (*pinned, *views)}
    return frozenset(index for index, node in enumerate(nodes) if node.operation in operations)


def decide_place(decider: Decider, index: int) -> PlacedTensor:
    node = decider.nodes[index]
    return _fetch_exactly(decider, index, node.inputs[0], _pinned_layout(node))


def decide_prefer(decider: Decider, index: int) -> PlacedTensor:
    return decider.found(decider.nodes[index].inputs[0]) or decide_place(decider, index)


def place_joined(decider: Decider, index: int, wanted: Layout) -> PlacedTensor:
    """It lies where the user has said, whatever its consumer wants."""
    return gather_view(decider, index, _pinned_layout(decider.nodes[index]))


def _pinned_layout(node: Node) -> Layout:
    options = node.options
    shape = at_rank(node.shape)
    if options.edges is None:
        layout = spread(shape, len(options.grid), smallest=1)
        return replace(layout, tiles=options.grid[layout.tiles]).without_empty_boxes()
    first = len(shape) - len(node.shape)
    cuts = [Cuts.whole(size) for size in in_lines(shape, options.minor)]
    cuts[first : first + options.grid.ndim] = [Cuts.of(edges[:-1], edges[1:]) for edges in options.edges]
    tiles = options.grid.reshape(*grid_shape(cuts), 1)
    return Layout(shape, options.minor, tuple(cuts), tiles).without_empty_boxes()


def _fetch_exactly(decider: Decider, reader: int, index: int, layout: Layout) -> PlacedTensor:
    """As `Decider.fetch`, but a view is gathered straight into the layout, so that it takes no other tiles."""
    if layout.copies == 1 and is_deferred_view(decider, index) and is_deferred_view(decider, decider.origin(index)):
        with decider.hoisted_to(decider.nodes[index].region):
            decider.placed[index] = gather_view(decider, index, layout)
    return decider.fetch(reader, [(index, layout)])[0]


def decide_map(decider: Decider, index: int) -> None:
    """It also gives its `result` nodes their places."""
    node = decider.nodes[index]
    kernel: Map = node.options
    tiles, rows = _tiles_and_rows(decider, node)
    arrays = [(array, _array_layout(array, tiles, rows)) for array in kernel.arguments if array.access]
    read = [layout for array, layout in arrays if array.is_read]
    operands = [
        _fetch_exactly(decider, index, source, layout) for source, layout in zip(node.inputs, read, strict=True)
    ]
    results = [decider.new_value(layout, array.dtype) for array, layout in arrays if array.is_written]
    unnumbered = replace(kernel, number=0)  # or else a map that is added before it would change its key
    work = KernelCalls(unnumbered, tiles, rows, tuple(layout for _, layout in arrays))
    decider.add(Group(work, tuple(operands), tuple(results), index))
    for consumer in decider.computation.consumers[index]:
        if decider.nodes[consumer].primitive is RESULT:
            decider.placed[consumer] = results[decider.nodes[consumer].options.position]


def _tiles_and_rows(decider: Decider, node: Node) -> tuple[Ints, Cuts]:
    """Those that were asked for; or else where an operand's rows lie already; or else the first tiles."""
    count = len(node.options.choice)
    grid = node.options.grid
    if grid is None:
        for index in node.inputs:
            if decider.nodes[index].shape[0] == count and (layout := _where_rows_lie(decider, index)):
                return layout.tiles.ravel(), Cuts.of(layout.cuts[0].starts, layout.cuts[0].stops)
        grid = np.arange(decider.tiles)
    tiles = ints(grid)[:count]
    return tiles, Cuts.whole(count).split(len(tiles))


def _where_rows_lie(decider: Decider, index: int) -> Layout | None:
    """Only what the user has put somewhere counts, so that the compiler's own choices never gather rows on a tile."""
    node = decider.nodes[index]
    if node.primitive is RESHAPE and not decider.found(index):
        (index,) = node.inputs
    if not (value := decider.found(index)) or value.layout.shape[0] != node.shape[0]:
        return None
    layout = value.layout.without_empty_boxes()
    if layout.tiles.size != len(layout.tiles) or layout.order[0] == 0:
        return None
    origin = decider.nodes[decider.origin(index)]
    is_pinned = origin.has(Trait.PINNED) or origin.primitive is RESULT
    return layout if is_pinned or layout.block[0] == 1 else None


def _array_layout(array: KernelArgument, tiles: Ints, rows: Cuts) -> Layout:
    is_shared = array.matrix[0] < rows.stops[-1]
    return Layout.over(tiles, array.matrix, -1, [None if is_shared else (0, rows), None])
