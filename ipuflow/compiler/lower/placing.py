"""Lowering of `place`, and the one way in which tile-level nodes get their operands."""

from dataclasses import replace

from ipuflow.compiler.lower.views import gather_for
from ipuflow.compiler.move.gather import gather
from ipuflow.compiler.plan.plan import Sharded
from ipuflow.compiler.plan.spread import spread
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.target.layout import Cuts, Layout, at_rank, in_lines


def lower_place(values: Values, node: Node) -> Sharded:
    return brought(values, node.inputs[0], _layout(node))


def lower_prefer(values: Values, node: Node) -> Sharded:
    return values.found(node.inputs[0]) or lower_place(values, node)


def lower_joined(values: Values, node: Node) -> None:
    index = values.builder.node
    values.defer(lambda wanted: _gathered(values, index, _layout(node)))


def _layout(node: Node) -> Layout:
    grid, shape = node.options.grid, at_rank(node.shape)
    if node.options.edges is None:
        layout = spread(shape, len(grid), smallest=1)
        return replace(layout, tiles=grid[layout.tiles]).without_empty_boxes()
    minor, first = node.options.minor, len(shape) - len(node.shape)
    cuts = [Cuts.whole(size) for size in in_lines(shape, minor)]
    cuts[first : first + grid.ndim] = [Cuts.of(each[:-1], each[1:]) for each in node.options.edges]
    return Layout(
        shape, minor, tuple(cuts), grid.reshape(*(len(each.starts) for each in cuts), 1)
    ).without_empty_boxes()


def brought(values: Values, index: int, layout: Layout) -> Sharded:
    """A node's value in just this layout. Of a view, only the words that each tile wants are moved."""
    if layout.copies == 1 and not values.found(index) and _moves_data(values, values.origin(index)):
        with values.builder.aside(index, values.nodes[index].region):
            values.placed[index] = _gathered(values, index, layout)
    return values.fetch([(index, layout)])[0]


def _gathered(values: Values, index: int, layout: Layout) -> Sharded:
    with values.builder.because(f"move the data of {values.nodes[index].operation}"):
        return gather(values.builder, *gather_for(values, index, layout))


def _moves_data(values: Values, index: int) -> bool:
    """The host can reshape what it sends on its way."""
    node = values.nodes[index]
    if node.primitive is RESHAPE and values.nodes[source := node.inputs[0]].has(Trait.FROM_HOST):
        return values.computation.consumers[source] != [index]
    return node.has(Trait.VIEW)
