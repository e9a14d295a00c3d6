"""Summing each gradient's squares where that gradient is.

An optimiser adds up the squares of all gradients of one shape before it sums their elements, which is quicker on one
card. On several, whole gradients would then cross, and not just scalars.
"""

import math
from functools import reduce

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.nodes import UPDATING, Computation
from ipuflow.ir.primitives.elementwise import ADD
from ipuflow.ir.primitives.reductions import SUM
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.ir.rewrite import Rewriter, rewrite


def sum_apart(computation: Computation) -> Computation:
    """In the phase "update", `sum(a + c) + sum(b)` becomes `sum(a) + sum(b) + sum(c)`.

    The terms are taken in the order of their gradients, so that the total passes through each card once.
    """
    nodes = computation.nodes

    def terms_of(index: int) -> list[int]:
        """The tensors whose elements add up to those of a node."""
        terms = []
        waiting = [index]
        while waiting:
            node = nodes[term := waiting.pop()]
            is_addition = node.primitive is ADD and all(nodes[source].shape == node.shape for source in node.inputs)
            is_private = term == index or len(computation.consumers[term]) == 1
            if node.phase == UPDATING and is_private and (is_addition or node.primitive in (SUM, RESHAPE)):
                waiting += node.inputs
            else:
                terms.append(term)
        return sorted(terms, key=lambda term: nodes[term].inputs)

    def rule(rewriter: Rewriter[Tensor], index: int) -> Tensor | None:
        node = nodes[index]
        is_total = node.primitive in (ADD, SUM) and node.dtype == "float32" and math.prod(node.shape) == 1
        if node.phase != UPDATING or not is_total:
            return None
        terms = terms_of(index)
        if all(math.prod(nodes[term].shape) == 1 for term in terms):
            return None
        return reduce(ops.add, [ops.sum(rewriter.values[term]) for term in terms]).reshape(node.shape)

    return rewrite(computation, Tensor, rule) if any(node.phase == UPDATING for node in nodes) else computation
