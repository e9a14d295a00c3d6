"""A placed plan to the rows of each of its exchanges."""

from ipuflow.cache.artifacts import stage
from ipuflow.compiler.backend.route import route
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.plan import Plan
from ipuflow.exchange.rows import Rows


@stage
def exchange(plan: Plan, placement: Placement) -> dict[int, Rows]:
    return route(plan, placement)
