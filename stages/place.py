"""A plan to the addresses of its buffers."""

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler import place as placing
from ipuflow.compiler.misfit import Misfit
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.straight import straight


@building_stage(rejection=Misfit)
def place(plan: Plan) -> placing.Placement | Misfit:
    return placing.place(straight(plan))
