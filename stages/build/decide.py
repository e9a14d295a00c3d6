"""A graph to one candidate's groups, layouts and product schedules."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.memory.out_of_memory import OutOfMemory
from ipuflow.compiler.strategy import Strategy
from ipuflow.ir.nodes import Computation

if TYPE_CHECKING:
    from ipuflow.compiler.layouts.decisions import Decisions


@building_stage(rejection=OutOfMemory)
def decide(graph: Computation, tiles: int, strategy: Strategy) -> Decisions | OutOfMemory:
    from ipuflow.compiler.decide import graphs  # slow to import, and a cached run needs none of it

    return graphs.decide(graph, tiles, strategy)
