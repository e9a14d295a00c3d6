"""Lowering of streams, host buffers, prints and assertions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ipuflow.compiler.plan.plan import HostBuffer, HostCopy, HostTensor, Index, Sharded, Word
from ipuflow.compiler.plan.spread import spread
from ipuflow.compiler.values import Values
from ipuflow.graph.nodes import Node
from ipuflow.target.layout import Layout

INWARD: dict[str, Literal["receive", "read"]] = {"receive": "receive", "read_rows": "read"}
OUTWARD: dict[str, Literal["send", "write", "print", "assert"]] = {
    "send": "send",
    "write_rows": "write",
    "print": "print",
    "assert": "assert",
}


def host_buffers(nodes: Sequence[Node]) -> tuple[HostBuffer, ...]:
    return tuple({HostBuffer(n.name, *n.options["buffer"]): None for n in nodes if "buffer" in n.options})


def lower_inward(values: Values, node: Node) -> None:
    """The copy keeps its turn among the steps, but the first consumer still chooses where the tensor goes."""
    builder, index = values.builder, _index(values, node, node.inputs)
    steps, turn, reader = builder.steps, len(builder.steps), builder.node

    def copy_to(layout: Layout) -> HostCopy:
        value = replace(builder.allocate("value", layout, node.dtype), zero_padded=True)
        return HostCopy(reader, INWARD[node.op], HostTensor(node.name, node.options["sizes"], value), index)

    def make(layout: Layout) -> Sharded:
        steps[turn] = copy = copy_to(layout)
        return copy.tensor.value

    steps.append(copy_to(spread(node.shape, builder.tiles)))
    values.defer(make)


def lower_outward(values: Values, node: Node) -> None:
    source, *start = node.inputs
    tensor = HostTensor(node.name, values.nodes[source].shape, for_host(values, source))
    index = _index(values, node, start)
    values.builder.steps.append(HostCopy(values.builder.node, OUTWARD[node.op], tensor, index))


def for_host(values: Values, index: int) -> Sharded:
    """A value that the host is to fetch. It can reshape it on its way."""
    node = values.nodes[index]
    return values.found(index) or (node.op == "reshape" and values.found(node.inputs[0])) or values.home(index)


def _index(values: Values, node: Node, start: Sequence[int]) -> Index:
    if not start:
        return Index(node.options.get("first", 0))
    value = values.builder.settled(values.home(start[0]))
    return Index(word=Word(value.buffer, value.offset), tile=int(value.layout.holders.tiles[0, 0]))
