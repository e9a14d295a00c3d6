"""A plan to the addresses of its buffers."""

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler import place as placing
from ipuflow.compiler.checks import check_plan
from ipuflow.compiler.misfit import Misfit
from ipuflow.compiler.placement import Placement
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.stamps import Profiling


@building_stage(rejection=Misfit)
def place(plan: Plan, profiling: Profiling) -> Placement | Misfit:
    check_plan(plan)
    return placing.place(plan, profiling)
