"""A plan to the addresses of its buffers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.memory.out_of_memory import OutOfMemory

if TYPE_CHECKING:
    from ipuflow.compiler.memory.placement import Placement
    from ipuflow.compiler.plan import Plan
    from ipuflow.formats.stamps import Profiling


@building_stage(rejection=OutOfMemory)
def place(plan: Plan, profiling: Profiling) -> Placement | OutOfMemory:
    from ipuflow.compiler.backend.checks import check_plan
    from ipuflow.compiler.memory import place as placing

    check_plan(plan)
    return placing.place(plan, profiling)
