"""A plan, its addresses and its rows to the programs of all tiles."""

from ipuflow.cache.artifacts import stage
from ipuflow.compiler import resolve as resolving
from ipuflow.compiler.frame import Resolved
from ipuflow.compiler.placement import Placement
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.stamps import Profiling
from ipuflow.exchange.rows import Rows
from ipuflow.graph.nodes import Computation


@stage
def resolve(
    graph: Computation, plan: Plan, placement: Placement, rows: dict[int, Rows], profiling: Profiling
) -> Resolved:
    return resolving.resolve(graph, plan, placement, rows, profiling)
