"""Removing the marks that stop gradients, which mean nothing once the gradients have been built."""

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.views import AUTOGRAD_FUNCTION, DETACH
from ipuflow.ir.rewrite import Rewriter, rewrite

_MARKS = (DETACH, AUTOGRAD_FUNCTION)


def drop_detaches(computation: Computation) -> Computation:
    def rule(rewriter: Rewriter[Value], index: int) -> Value | None:
        return rewriter.inputs(index)[0] if computation.nodes[index].primitive in _MARKS else None

    has_detaches = any(node.primitive in _MARKS for node in computation.nodes)
    return rewrite(computation, Value, rule) if has_detaches else computation
