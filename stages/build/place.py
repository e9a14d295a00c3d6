"""A plan to the addresses of its buffers."""

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.backend.checks import check_plan
from ipuflow.compiler.memory import place as placing
from ipuflow.compiler.memory.out_of_memory import OutOfMemory
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.stamps import Profiling


@building_stage(rejection=OutOfMemory)
def place(plan: Plan, profiling: Profiling) -> Placement | OutOfMemory:
    check_plan(plan)
    return placing.place(plan, profiling)
