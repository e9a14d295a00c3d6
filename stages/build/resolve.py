"""A plan, its addresses and its rows to the programs of all tiles."""

from ipuflow.cache.artifacts import stage
from ipuflow.compiler.backend import resolve as resolving
from ipuflow.compiler.backend.frame import Resolved
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.stamps import Profiling
from ipuflow.exchange.rows import Rows
from ipuflow.ir.nodes import Computation


@stage
def resolve(
    graph: Computation, plan: Plan, placement: Placement, rows: dict[int, Rows], profiling: Profiling
) -> Resolved:
    return resolving.resolve(graph, plan, placement, rows, profiling)
