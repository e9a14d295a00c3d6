"""Computations that give out what the check compares: the results of operators."""

from collections.abc import Sequence

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ASSIGN, READ, REPEAT, VARIABLE, CountedLoop, Named, Variable
from ipuflow.ir.primitives.host import OUTPUT, RECEIVE
from ipuflow.ir.rewrite import Rewriter


def operator_results(computation: Computation, entry: int) -> list[int]:
    """The last node of each operator that an entry point calls, in order."""
    nodes = computation.nodes
    inside = {entry}
    for index, node in enumerate(nodes):
        if node.region in inside:
            inside.add(index)
    last = {node.operation: index for index, node in enumerate(nodes) if node.region in inside and node.dtype}
    return sorted(
        index
        for index in last.values()
        if nodes[index].inputs and not nodes[index].has(Trait.CARRIER) and nodes[index].primitive is not OUTPUT
    )


def watching(computation: Computation, entry: int, watched: Sequence[int], passes: int) -> Computation:
    """Each output is named after its operator. Each `repeat` stops after `passes`, and gives its last pass's values."""
    rewriter = Rewriter(computation, Value)
    variables = {}  # that bring values out of loops and branches
    for index, node in enumerate(computation.nodes):
        if node.has(Trait.EFFECT) and node.primitive is not RECEIVE:
            continue
        with rewriter.in_place_of(index):
            options = CountedLoop(min(passes, node.options.count)) if node.primitive is REPEAT else node.options
            rewriter.values[index] = rewriter.copy(index, options=options)
            if index in watched and node.region != entry:
                outside = rewriter.regions[entry]
                variables[index] = rewriter.emit(VARIABLE, (), Variable(node.shape, node.dtype), outside)
                rewriter.emit(ASSIGN, [variables[index], rewriter.values[index]])

    with rewriter.inside(rewriter.regions[entry]):
        for index in watched:
            rewriter.operation = computation.nodes[index].operation
            value = rewriter.emit(READ, [variables[index]]) if index in variables else rewriter.values[index]
            rewriter.emit(OUTPUT, [value], Named(rewriter.operation))
    return rewriter.finish()
