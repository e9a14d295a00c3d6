"""Removing the marks that stop gradients, which mean nothing once the gradients have been built."""

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.views import DETACH
from ipuflow.ir.rewrite import Rewriter, rewrite


def drop_detaches(computation: Computation) -> Computation:
    def rule(rewriter: Rewriter[Value], index: int) -> Value | None:
        return rewriter.inputs(index)[0] if computation.nodes[index].primitive is DETACH else None

    has_detaches = any(node.primitive is DETACH for node in computation.nodes)
    return rewrite(computation, Value, rule) if has_detaches else computation
