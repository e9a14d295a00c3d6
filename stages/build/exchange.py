"""A placed plan to the rows of each of its exchanges."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import stage

if TYPE_CHECKING:
    from ipuflow.compiler.backend.route import RoutedPhase
    from ipuflow.compiler.memory.placement import Placement
    from ipuflow.compiler.plan import Plan


@stage
def exchange(plan: Plan, placement: Placement) -> dict[int, RoutedPhase]:
    from ipuflow.compiler.backend.route import route

    return route(plan, placement)
