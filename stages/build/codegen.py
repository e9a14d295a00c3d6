"""Each tile's program to its object."""

from ipuflow.base.items import cached_items
from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.backend.codegen import TileObject, generate
from ipuflow.compiler.backend.frame import Resolved
from ipuflow.compiler.backend.tile_code import TileCode


@cached_items("tile objects")
def tile_object(program: TileCode) -> TileObject:
    return generate(program)


@building_stage(counts=tile_object)
def codegen(programs: Resolved, tiles: range) -> tuple[TileObject, ...]:
    return tuple(tile_object.map((programs.listings[tile],) for tile in tiles))
