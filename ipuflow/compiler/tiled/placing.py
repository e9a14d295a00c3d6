"""Lowering of `place`, and the one way in which tile-level nodes get their operands."""

from dataclasses import replace

from ipuflow.compiler.plan import Sharded
from ipuflow.compiler.spread import spread
from ipuflow.compiler.tiled.words import gather_words
from ipuflow.compiler.values import Values
from ipuflow.compiler.views import gather_for
from ipuflow.graph.nodes import Node
from ipuflow.layout import Cuts, Layout, at_rank, in_lines
from ipuflow.ops.movement import VIEWS


def lower_place(values: Values, node: Node) -> Sharded:
    (source,) = node.inputs
    if node.options.get("only_if_free") and (found := values.found(source)):
        return values.builder.settled(found)
    return brought(values, source, _layout(node))


def _layout(node: Node) -> Layout:
    grid, shape = node.options["grid"], at_rank(node.shape)
    if node.options["edges"] is None:
        layout = spread(shape, len(grid), smallest=1)
        return replace(layout, tiles=grid[layout.tiles])
    minor, first = node.options["minor"], len(shape) - len(node.shape)
    cuts = [Cuts.whole(size) for size in in_lines(shape, minor)]
    cuts[first : first + grid.ndim] = [Cuts.of(each[:-1], each[1:]) for each in node.options["edges"]]
    return Layout(shape, minor, tuple(cuts), grid.reshape(*(len(each.starts) for each in cuts), 1))


def brought(values: Values, index: int, layout: Layout) -> Sharded:
    """A node's value in just this layout. Of a view, only the words that each tile wants are moved."""
    builder, node = values.builder, values.nodes[index]
    if layout.copies == 1 and not values.found(index) and _moves_data(values, values.origin(index)):
        with builder.aside(index, node.scope), builder.because(f"move the data of {node.operation}"):
            values.placed[index] = gather_words(builder, gather_for(values, index, layout))
    return values.fetch([(index, layout)])[0]


def _moves_data(values: Values, index: int) -> bool:
    """The host can reshape what it sends on its way."""
    node = values.nodes[index]
    if node.op == "reshape" and values.nodes[source := node.inputs[0]].from_host:
        return values.computation.consumers[source] != [index]
    return node.op in VIEWS
