"""The layer of a stack that a loop's counter selects, such as one layer's keys in a cache of all the layers.

Its address is known in each pass without reading the counter, so it can be read and written where it lies.
"""

from dataclasses import replace
from typing import NamedTuple

from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import PlacedTensor
from ipuflow.compiler.layouts.relabelling import relabelling
from ipuflow.compiler.plan.buffers import line_bytes
from ipuflow.ir.nodes import ROOT
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.indexing import DYNAMIC_SLICE, DYNAMIC_UPDATE
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.ir.types import Shape
from ipuflow.target.layout import Cuts, Layout


class Layer(NamedTuple):
    stack: PlacedTensor  # its first axis counts the layers, and is neither cut nor the minor one
    depth: int  # of the loop

    @property
    def layout(self) -> Layout:
        """That of a copy of the layer on the same tiles."""
        stack = self.stack.layout
        return replace(stack, shape=(1, *stack.shape[1:]), cuts=(Cuts.whole(1), *stack.cuts[1:]))

    def window_in(self, layout: Layout) -> PlacedTensor | None:
        """The layer itself, if it lies as `layout` says but that its strips are as far apart as the stack's.

        The first axis is given the room of all the layers, so only the strides of the window's layout may be used.
        """
        own = with_shape(self.layout, layout.shape)
        if own is None or not own.covers(layout) or layout.order[0] == 0:
            return None
        stack = self.stack
        first = replace(layout.cuts[0], block=layout.cuts[0].block * stack.layout.shape[0])
        stride = int(stack.layout.strides[0]) * line_bytes(stack.dtype)
        spaced = replace(layout, cuts=(first, *layout.cuts[1:]))
        return replace(stack, layout=spaced, advance=(*stack.advance, (self.depth, stride)))


def layer_of(decider: Decider, index: int) -> Layer | None:
    """The layer that a node is, but for axes of size 1. Those are the dynamic slices and updates that are deferred."""
    nodes = decider.nodes
    while nodes[index].primitive is RESHAPE and relabelling(nodes, index) is not None:
        (index,) = nodes[index].inputs
    node = nodes[index]
    if node.primitive not in (DYNAMIC_SLICE, DYNAMIC_UPDATE) or decider.found(index):
        return None
    holder = node.inputs[0] if node.primitive is DYNAMIC_SLICE else write_back_of(decider, node.inputs[0])
    stack = decider.found(holder) if holder is not None else None
    assert stack is not None
    depth = -1
    while (index := nodes[index].region) != ROOT:
        depth += nodes[index].has(Trait.LOOP)
    return Layer(stack, depth)


def write_back_of(decider: Decider, index: int) -> int | None:
    """If all that reads a dynamic slice is an update of it, the node that puts the updated slice where it came from."""
    nodes = decider.nodes
    consumers = decider.computation.consumers
    node = nodes[index]
    if node.primitive is not DYNAMIC_SLICE or len(consumers[index]) != 1:
        return None
    (update,) = consumers[index]
    if nodes[update].primitive is not DYNAMIC_UPDATE or nodes[update].inputs[1] == index:
        return None
    stack, start = node.inputs
    if nodes[update].options.axis == 0:
        return None
    for reader in consumers[update]:
        other = nodes[reader]
        is_write_back = other.primitive is DYNAMIC_UPDATE and other.inputs == (stack, update, start)
        if is_write_back and other.region == node.region and other.options.axis == 0:
            return reader
    return None


def with_shape(layout: Layout, shape: Shape) -> Layout | None:
    """The same memory, with axes of size 1 added or dropped."""
    if layout.shape == shape:
        return layout
    return layout.relabelled(shape, range(sum(size > 1 for size in shape)))
