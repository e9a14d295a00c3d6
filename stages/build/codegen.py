"""Each tile's program to its object."""

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.backend.codegen import TileObject, generate, generate_all
from ipuflow.compiler.backend.frame import Resolved


@building_stage(counts=generate)
def codegen(programs: Resolved) -> tuple[TileObject, ...]:
    return generate_all(programs.code)
