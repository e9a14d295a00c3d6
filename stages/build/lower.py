"""A graph to one candidate plan."""

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.memory.out_of_memory import OutOfMemory
from ipuflow.compiler.plan.plan import Plan
from ipuflow.compiler.plan.strategy import Strategy
from ipuflow.ir.nodes import Computation


@building_stage(rejection=OutOfMemory)
def lower(graph: Computation, tiles: int, strategy: Strategy, saturates: bool) -> Plan | OutOfMemory:
    # These are slow to import, and a cached run needs none of them.
    from ipuflow.compiler.decide import graphs
    from ipuflow.compiler.lower import groups

    decisions = graphs.decide(graph, tiles, strategy)
    return decisions if isinstance(decisions, OutOfMemory) else groups.lower(decisions, saturates)
