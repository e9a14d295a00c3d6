"""A graph to one candidate plan."""

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.memory.misfit import Misfit
from ipuflow.compiler.plan.plan import Plan
from ipuflow.compiler.plan.strategy import Strategy
from ipuflow.ir.nodes import Computation


@building_stage(rejection=Misfit)
def lower(graph: Computation, tiles: int, strategy: Strategy, saturates: bool) -> Plan | Misfit:
    # These are slow to import, and a cached run needs none of them.
    from ipuflow.compiler.decide import graphs
    from ipuflow.compiler.lower import groups

    decisions = graphs.decide(graph, tiles, strategy)
    return decisions if isinstance(decisions, Misfit) else groups.lower(decisions, saturates)
