"""A plan, its addresses and its rows to the programs of all tiles."""

from ipuflow.cache.artifacts import stage
from ipuflow.compiler.backend import resolve as resolving
from ipuflow.compiler.backend.frame import Resolved
from ipuflow.compiler.backend.route import RoutedPhase
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.stamps import Profiling
from ipuflow.ir.nodes import Computation


@stage
def resolve(
    graph: Computation, plan: Plan, placement: Placement, phases: dict[int, RoutedPhase], profiling: Profiling
) -> Resolved:
    rows = {number: phase.rows() for number, phase in phases.items()}
    return resolving.resolve(graph, plan, placement, rows, profiling)
