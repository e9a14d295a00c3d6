"""Computing in FP16 the activations that follow FP16 partial sums."""

from ipuflow.ir.builder import Value
from ipuflow.ir.coarse import coarse_version
from ipuflow.ir.nodes import Computation
from ipuflow.ir.rewrite import Rewriter, rewrite


def coarsen_activations(computation: Computation) -> Computation:
    versions = [coarse_version(computation.nodes, index) for index in range(len(computation.nodes))]

    def rule(rewriter: Rewriter[Value], index: int) -> Value | None:
        version = versions[index]
        return rewriter.emit(version, rewriter.inputs(index)) if version else None

    return rewrite(computation, Value, rule) if any(versions) else computation
