"""Each tile's program to its object."""

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.backend.codegen import ChipObjects, generate, generate_all
from ipuflow.compiler.backend.frame import Resolved


@building_stage(counts=generate)
def codegen(programs: Resolved) -> ChipObjects:
    return generate_all(programs.code)
