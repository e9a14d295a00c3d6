"""Lowering of streams, host buffers, prints and assertions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ipuflow.compiler.plan.plan import HostBuffer, HostCopy, HostTensor, Index, Sharded, Word
from ipuflow.compiler.plan.spread import spread
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives.host import ASSERT, PRINT, READ_ROWS, RECEIVE, SEND, WRITE_ROWS
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.target.layout import Layout

INWARD: dict[Primitive, Literal["receive", "read"]] = {RECEIVE: "receive", READ_ROWS: "read"}
OUTWARD: dict[Primitive, Literal["send", "write", "print", "assert"]] = {
    SEND: "send",
    WRITE_ROWS: "write",
    PRINT: "print",
    ASSERT: "assert",
}


def host_buffers(nodes: Sequence[Node]) -> tuple[HostBuffer, ...]:
    accesses = [node.options for node in nodes if node.primitive in (READ_ROWS, WRITE_ROWS)]
    return tuple(dict.fromkeys(HostBuffer(rows.name, rows.buffer.shape, rows.buffer.dtype) for rows in accesses))


def lower_inward(values: Values, node: Node) -> None:
    """The copy keeps its turn among the steps, but the first consumer still chooses where the tensor goes."""
    builder, index = values.builder, _index(values, node, node.inputs)
    steps, turn, reader = builder.steps, len(builder.steps), builder.node

    def copy_to(layout: Layout) -> HostCopy:
        value = replace(builder.allocate("value", layout, node.dtype), zero_padded=True)
        return HostCopy(reader, INWARD[node.primitive], HostTensor(node.name, node.options.host_shape, value), index)

    def make(layout: Layout) -> Sharded:
        steps[turn] = copy = copy_to(layout)
        return copy.tensor.value

    steps.append(copy_to(spread(node.shape, builder.tiles)))
    values.defer(make)


def lower_outward(values: Values, node: Node) -> None:
    source, *start = node.inputs
    tensor = HostTensor(node.name, values.nodes[source].shape, for_host(values, source))
    index = _index(values, node, start)
    values.builder.steps.append(HostCopy(values.builder.node, OUTWARD[node.primitive], tensor, index))


def for_host(values: Values, index: int) -> Sharded:
    """A value that the host is to fetch. It can reshape it on its way."""
    node = values.nodes[index]
    return values.found(index) or (node.primitive is RESHAPE and values.found(node.inputs[0])) or values.home(index)


def _index(values: Values, node: Node, start: Sequence[int]) -> Index:
    if not start:
        return Index(getattr(node.options, "first", 0))
    value = values.builder.settled(values.home(start[0]))
    return Index(word=Word(value.buffer, value.offset), tile=int(value.layout.holders.tiles[0, 0]))
