"""From the nodes that a builder has collected to a `Computation`. This is the one place where nodes are renumbered."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

from ipuflow.ir.nodes import ROOT, Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ENTRY

# When a node counts as added. Node 7 has the time (7,). Node 90 has (7, 90) if it is backdated to just after that.
Time: TypeAlias = tuple[int, ...]


def live_nodes(nodes: Sequence[Node]) -> set[int]:
    """What the effects need, and all that the host supplies or can call."""
    implied = defaultdict(list)  # the nodes that must run if a variable or a region is live
    for index, node in enumerate(nodes):
        if node.has(Trait.ASSIGNMENT):
            implied[node.inputs[0]].append(index)
        elif node.has(Trait.TERMINATOR):
            implied[node.region].append(index)

    live: set[int] = set()
    waiting = [index for index, node in enumerate(nodes) if node.has(Trait.EFFECT | Trait.FROM_HOST)]
    waiting += [index for index, node in enumerate(nodes) if node.primitive is ENTRY]
    while waiting:
        index = waiting.pop()
        if index != ROOT and index not in live:
            live.add(index)
            waiting += [*nodes[index].inputs, nodes[index].region, *implied[index]]
    return live


def in_order(nodes: Sequence[Node], kept: Collection[int], backdated: Mapping[int, Time] | None = None) -> list[int]:
    """The `kept` nodes, with each region's straight after it.

    A node that was added to an outer region while an inner one was being built goes ahead of the inner one. So
    a region must be complete before anything that is to follow it is added, unless what is added later is `backdated`.
    """
    backdated = backdated or {}
    last_inside = {index: backdated.get(index, (index,)) for index in kept}
    children = defaultdict(list)
    for index in sorted(kept, reverse=True):
        region = nodes[index].region
        children[region].append(index)
        if region != ROOT:
            last_inside[region] = max(last_inside[region], last_inside[index])

    def position(index: int) -> Time:
        return (len(nodes) + index,) if nodes[index].primitive is ENTRY else last_inside[index]

    def contents(region: int) -> Iterator[int]:
        for index in sorted(children[region], key=position):
            yield index
            if index in children:
                yield from contents(index)

    return list(contents(ROOT))


def arrange(nodes: Sequence[Node], kept: Collection[int], backdated: Mapping[int, Time] | None = None) -> Computation:
    """The `kept` nodes, numbered as `in_order` has them."""
    number = {old: new for new, old in enumerate(in_order(nodes, kept, backdated))}

    def renumbered(node: Node) -> Node:
        inputs = tuple(number[source] for source in node.inputs)
        return Node(node.op, inputs, node.type, node.options, number.get(node.region, ROOT), node.operation)

    return Computation(tuple(renumbered(nodes[old]) for old in number))
