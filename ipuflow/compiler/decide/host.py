"""Layouts for streams, host buffers, prints and assertions."""

from collections.abc import Sequence
from dataclasses import replace

from ipuflow.compiler.decide.views import is_deferred_view
from ipuflow.compiler.decide.work import HostTransfer
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import Group, Item, PlacedTensor
from ipuflow.compiler.plan.buffers import HostArray
from ipuflow.compiler.plan.steps import HostCopyKind
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives.host import ASSERT, HOST_BUFFER, PRINT, READ_ROWS, RECEIVE, SEND, WRITE_ROWS
from ipuflow.target.layout import Layout

INWARD: dict[Primitive, HostCopyKind] = {RECEIVE: "receive", READ_ROWS: "read"}
OUTWARD: dict[Primitive, HostCopyKind] = {
    SEND: "send",
    WRITE_ROWS: "write",
    PRINT: "print",
    ASSERT: "assert",
}


def host_buffers(nodes: Sequence[Node]) -> tuple[HostArray, ...]:
    declared = [node.options for node in nodes if node.primitive is HOST_BUFFER]
    return tuple(HostArray(options.name, options.buffer.shape, options.buffer.dtype) for options in declared)


def decide_inward(decider: Decider, index: int) -> None:
    """The transfer keeps its turn, but the tensor is deferred. `with_destinations` completes the group."""
    node = decider.nodes[index]
    work = HostTransfer(INWARD[node.primitive], node.name, node.options.host_shape, _first_row(node))
    decider.add(Group(work, tuple(map(decider.place_anywhere, node.inputs)), (), index))


def place_inward(decider: Decider, index: int, layout: Layout) -> PlacedTensor:
    return decider.declare(index, "value", layout, is_sent=True)


def with_destinations(decider: Decider, items: Sequence[Item]) -> tuple[Item, ...]:
    """A finished region's items. Each transfer from the host gets the place that its first consumer has chosen."""

    def completed(item: Item) -> Item:
        if isinstance(item, Group) and isinstance(item.work, HostTransfer) and item.work.kind in INWARD.values():
            return replace(item, operands=(decider.place_anywhere(item.node), *item.operands))
        return item

    return tuple(map(completed, items))


def decide_outward(decider: Decider, index: int) -> None:
    node = decider.nodes[index]
    source, *start = node.inputs
    work = HostTransfer(OUTWARD[node.primitive], node.name, decider.nodes[source].shape, _first_row(node))
    decider.add(Group(work, (place_for_host(decider, source), *map(decider.place_anywhere, start)), (), index))


def place_for_host(decider: Decider, index: int) -> PlacedTensor:
    """A value for the host to fetch, perhaps in another shape."""
    source = decider.host_reshapes.fetched.get(index)
    if source is not None and is_deferred_view(decider, index) and not is_deferred_view(decider, source):
        return decider.place_anywhere(source)
    return decider.place_anywhere(index)


def _first_row(node: Node) -> int:
    return int(node.options.first) if node.primitive in (READ_ROWS, WRITE_ROWS) else 0
