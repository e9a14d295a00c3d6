"""A plan, its addresses and its rows to the programs of all tiles."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import stage
from ipuflow.ir.nodes import Computation

if TYPE_CHECKING:
    from ipuflow.compiler.backend.frame import Resolved
    from ipuflow.compiler.backend.route import RoutedPhase
    from ipuflow.compiler.memory.placement import Placement
    from ipuflow.compiler.plan import Plan
    from ipuflow.formats.stamps import Profiling


@stage
def resolve(
    graph: Computation, plan: Plan, placement: Placement, phases: dict[int, RoutedPhase], profiling: Profiling
) -> Resolved:
    from ipuflow.compiler.backend import resolve as resolving
    from ipuflow.compiler.backend.route import rows_of

    return resolving.resolve(graph, plan, placement, rows_of(phases), profiling)
