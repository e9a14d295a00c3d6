"""Lowering of what the host sends, of states, and of the values that loops and branches pass on."""

from collections.abc import Sequence
from dataclasses import replace

from ipuflow.compiler.plan.plan import Sharded
from ipuflow.compiler.plan.spread import subdivide
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.target.layout import Layout


def lower_from_host(values: Values, node: Node) -> None:
    values.defer(lambda layout: replace(values.builder.allocate("value", layout, node.dtype), zero_padded=True))


def lower_state(values: Values, node: Node) -> None:
    def make(layout: Layout) -> Sharded:
        value = (
            values.near(node.inputs[0], layout) if node.inputs else values.builder.allocate("value", layout, node.dtype)
        )
        values.builder.constrain(value, persists=True)
        return replace(value, zero_padded=False)

    values.defer(make)


def lower_variable(values: Values, node: Node) -> Sharded | None:
    """It lies where its first value does, or else where it is first wanted."""

    def make(layout: Layout) -> Sharded:
        if not node.inputs:
            return values.builder.allocate("result", layout, node.dtype)
        with values.builder.because("give a loop its first value"):
            first = values.fetch([(node.inputs[0], layout)])[0]
            return replace(values.builder.copied("carried value", first), zero_padded=False)

    if node.inputs and (layout := values.layout_of(node.inputs[0])) and layout.copies == 1:
        return make(layout)
    values.defer(make)
    return None


def lower_read(values: Values, node: Node) -> None:
    """It is only another name for its variable, which `Values` sees for itself."""


def lower_iterated(values: Values, node: Node) -> Sharded | None:
    """The entries lie end to end, so that a pass only moves a pointer. The host puts its own there directly."""
    builder, depth = values.builder, values.builder.depth
    if lined_up := _lined_up([values.found(entry) for entry in node.inputs], depth):
        return lined_up

    def make(layout: Layout) -> Sharded:
        ends = " to ".join(dict.fromkeys(map(values.label, (node.inputs[0], node.inputs[-1]))))
        first = builder.allocate(f"values for each pass ({ends})", layout, node.dtype, len(node.inputs))
        are_sent = True
        for number, entry in enumerate(node.inputs):
            slot = replace(first, offset=number * first.shard_bytes, zero_padded=True)
            if not _send_to(values, entry, slot):
                are_sent = False
                with (
                    builder.aside(builder.node, values.nodes[node.region].region),
                    builder.because("line up the passes"),
                ):
                    builder.copy(slot, values.fetch([(entry, layout)])[0])
        return replace(first, advance=((depth, first.shard_bytes),), zero_padded=are_sent)

    values.defer(make)
    return None


def _lined_up(entries: list[Sharded | None], depth: int) -> Sharded | None:
    """The entries where they lie, if another loop has put them at a constant stride."""
    first, last = entries[0], entries[-1]
    if not first or not last or first.advance or last.offset <= first.offset:
        return None
    stride = (last.offset - first.offset) // (len(entries) - 1)
    for number, each in enumerate(entries):
        expected = replace(first, offset=first.offset + number * stride)
        if not each or not each.layout.same_as(first.layout) or replace(each, layout=first.layout) != expected:
            return None
    return replace(first, advance=((depth, stride),))


def _send_to(values: Values, index: int, slot: Sharded) -> bool:
    layout = slot.layout
    while traced := values.traced_back(index, layout):
        index, layout = traced
    node, sent = values.nodes[index], index
    if node.primitive is RESHAPE and values.computation.consumers[node.inputs[0]] == [index]:
        sent = node.inputs[0]  # the host reshapes it on its way
    if values.found(index) or not values.nodes[sent].has(Trait.FROM_HOST):
        return False
    values.placed[index] = values.placed[sent] = replace(slot, layout=layout)
    return True


def assign(values: Values, assignments: Sequence[int], outputs: Sequence[Sharded] = ()) -> list[Sharded]:
    """Take a region's `assign` nodes all at once. Also returns the outputs, kept safe from them."""
    builder = values.builder
    pairs = []
    for builder.node in assignments:
        variable, value = values.nodes[builder.node].inputs
        if not (target := values.found(variable)):
            layout = values.home(value).layout
            target = values.near(variable, subdivide(layout) if layout.copies > 1 else layout)
        pairs.append((builder.node, target, values.fetch([(value, target.layout)])[0]))
    pairs = [(node, target, source) for node, target, source in pairs if source.buffer != target.buffer]
    changed = {target.buffer for _, target, _ in pairs}

    def kept(value: Sharded) -> Sharded:
        return builder.copied("old value", value) if value.buffer in changed else value

    with builder.because("pass a value on"):
        outputs = list(map(kept, outputs))
        for builder.node, target, source in [(node, target, kept(source)) for node, target, source in pairs]:
            builder.copy(target, source)
    return outputs
