"""Putting the nodes of each call where the call stands."""

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.control import CALL, RESULT, RETURN
from ipuflow.ir.rewrite import Rewriter


def inline_calls(computation: Computation) -> Computation:
    nodes = computation.nodes
    if not any(node.primitive is CALL for node in nodes):
        return computation

    rewriter = Rewriter(computation, Value)
    returned: dict[int, list[Value]] = {}  # by call
    for index, node in enumerate(nodes):
        if node.primitive is CALL:
            rewriter.regions[index] = rewriter.regions[node.region]
        elif node.primitive is RETURN:
            returned[node.region] = rewriter.inputs(index)
        elif node.primitive is RESULT and node.inputs[0] in returned:
            rewriter.values[index] = returned[node.inputs[0]][node.options.position]
        else:
            rewriter.keep(index)
    return rewriter.finish()
