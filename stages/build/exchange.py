"""A placed plan to the rows of each of its exchanges."""

from ipuflow.cache.artifacts import stage
from ipuflow.compiler.backend.route import RoutedPhase, route
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.plan import Plan


@stage
def exchange(plan: Plan, placement: Placement) -> dict[int, RoutedPhase]:
    return route(plan, placement)
