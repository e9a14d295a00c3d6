"""A graph that gives out the results of its operators, in place of its own outputs."""

from collections.abc import Sequence
from dataclasses import replace

from ipuflow.graph.graph import Graph, Snapshot
from ipuflow.graph.nodes import EVERYWHERE, TOP, Computation, Node

_NOT_COMPUTED = ("input", "constant", "iota", "variable", "read", "iterated", "output")


def operator_results(computation: Computation, entry: int) -> list[int]:
    """The last node of each operator that an entry calls, in order."""
    nodes, inside = computation.nodes, {entry}
    for index, node in enumerate(nodes):
        if node.scope in inside and node.scope != EVERYWHERE:
            inside.add(index)
    last = {node.operation: index for index, node in enumerate(nodes) if node.scope in inside and node.dtype}
    return sorted(index for index in last.values() if nodes[index].op not in _NOT_COMPUTED)


def watching(snapshot: Snapshot, entry: int, watched: Sequence[int], passes: int) -> Graph:
    """Each output is named after its operator. Each `repeat` stops after `passes`, and gives its last pass's values."""
    graph = Graph()
    graph._parameters, graph._sources = dict(snapshot.parameters), list(snapshot.sources)
    graph._kernels, graph._references = {each.symbol: each for each in snapshot.kernels}, dict(snapshot.references)
    for node in snapshot.computation.nodes:
        if node.op == "repeat":
            node = replace(node, options={"count": min(passes, node.options["count"])})
        graph._nodes.append(replace(node, has_effect=node.op == "entry"))

    for index in watched:
        node = graph._nodes[index]
        if node.scope not in (entry, TOP):
            variable = graph._add(Node("variable", (), node.shape, node.dtype), entry)._index
            graph._add(Node("assign", (variable, index)), node.scope)
            index = graph._add(Node("read", (variable,), node.shape, node.dtype), entry)._index
        graph._add(Node("output", (index,), node.shape, node.dtype, {"name": node.operation}, has_effect=True), entry)
    return graph
