"""Having a model read the weights that an optimiser updates.

An optimiser keeps each parameter that it trains in a float32 state of the same name, its master. The user's tensor
still stands for the parameter, so its readers are given the master when the graph is finished.
"""

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import ROOT, Computation
from ipuflow.ir.primitives.control import ENTRY, STATE
from ipuflow.ir.primitives.elementwise import CAST, Cast
from ipuflow.ir.primitives.host import PARAMETER
from ipuflow.ir.rewrite import Rewriter


def reading_masters(computation: Computation) -> Computation:
    """A float16 parameter becomes a cast. Each phase of a step makes its own, so that none is kept for long."""
    nodes = computation.nodes
    states = {node.name: index for index, node in enumerate(nodes) if node.primitive is STATE}
    masters = {
        index: states[node.name]
        for index, node in enumerate(nodes)
        if node.primitive is PARAMETER and node.name in states and index not in nodes[states[node.name]].inputs
    }
    if not masters:
        return computation

    rewriter = Rewriter(computation, Value)
    casts: dict[tuple[int, int, str], Value] = {}  # by parameter, entry point and phase
    entry = ROOT

    def operand(source: int, phase: str) -> Value:
        if source not in masters:
            return rewriter.values[source]
        master = rewriter.values[masters[source]]
        if master.dtype == nodes[source].dtype:
            return master
        if (source, entry, phase) not in casts:
            casts[source, entry, phase] = rewriter.emit(CAST, [master], Cast(nodes[source].dtype), entry)
        return casts[source, entry, phase]

    for index, node in enumerate(nodes):
        if index not in masters:
            with rewriter.in_place_of(index):
                rewriter.values[index] = rewriter.copy(index, [operand(source, node.phase) for source in node.inputs])
        if node.primitive is ENTRY:
            entry = rewriter.regions[index]
    return rewriter.finish()
