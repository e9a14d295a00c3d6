"""Each tile's program to its object."""

from collections.abc import Iterable

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.backend.codegen import TileObject, generate
from ipuflow.compiler.backend.frame import Resolved
from ipuflow.compiler.backend.listing import Listing


def _each_tile(programs: Resolved, tiles: range) -> Iterable[tuple[Listing]]:
    return ((programs.listings[tile],) for tile in tiles)


@building_stage(items=_each_tile)
def codegen(program: Listing) -> TileObject:
    return generate(program)
