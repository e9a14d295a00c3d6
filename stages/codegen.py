"""Each tile's program to its object."""

from collections.abc import Iterable

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.codegen import generate
from ipuflow.compiler.program import TileProgram
from ipuflow.elf.objects import ObjectFile


def _each_tile(programs: list[TileProgram]) -> Iterable[tuple[TileProgram]]:
    return zip(programs)


@building_stage(items=_each_tile)
def codegen(program: TileProgram) -> ObjectFile:
    return generate(program)
