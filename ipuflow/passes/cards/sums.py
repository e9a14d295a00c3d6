"""Summing each gradient's squares where that gradient is.

An optimiser adds up the squares of all gradients of one shape before it sums their elements, which is quicker on one
card. On several, whole gradients would then cross, and not just scalars.
"""

from functools import reduce

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.nodes import UPDATING, Computation
from ipuflow.ir.primitives.elementwise import ADD
from ipuflow.ir.primitives.reductions import SUM
from ipuflow.ir.rewrite import Rewriter, rewrite


def sum_apart(computation: Computation) -> Computation:
    """In the phase "update", `sum(a + b)` becomes `sum(a) + sum(b)`."""
    nodes = computation.nodes

    def terms_of(index: int) -> list[int]:
        terms = []
        waiting = [index]
        while waiting:
            node = nodes[term := waiting.pop()]
            is_private_sum = node.primitive is ADD and len(computation.consumers[term]) == 1
            if is_private_sum and all(nodes[source].shape == node.shape for source in node.inputs):
                waiting += reversed(node.inputs)
            else:
                terms.append(term)
        return terms

    def rule(rewriter: Rewriter[Tensor], index: int) -> Tensor | None:
        node = nodes[index]
        if node.primitive is not SUM or node.phase != UPDATING:
            return None
        return reduce(ops.add, [rewriter.copy(index, [rewriter.values[term]]) for term in terms_of(node.inputs[0])])

    return rewrite(computation, Tensor, rule) if any(node.phase == UPDATING for node in nodes) else computation
