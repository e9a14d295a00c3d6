"""A graph as it was written to the graph that is lowered, which has no names."""

from ipuflow.cache.artifacts import stage
from ipuflow.ir.nodes import Computation
from ipuflow.passes.names import without_names
from ipuflow.passes.sequence import run_passes


@stage
def optimize(graph: Computation, saturates: bool, tiles: int, recomputes: bool) -> Computation:
    return run_passes(without_names(graph), saturates, tiles, recomputes)
