"""Each tile's object, with the routines that it calls, to its image."""

from collections.abc import Sequence
from itertools import chain

from ipuflow.base.items import cached_items
from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.backend.codegen import TileObject
from ipuflow.compiler.backend.linking import Overflow, TileImage, libraries, link_tile
from ipuflow.elf.link import Image
from ipuflow.elf.objects import ObjectFile
from ipuflow.elf.reach import LinkError


@cached_items("tile images")
def tile_image(program: TileObject, library: Image | Overflow) -> TileImage | Overflow:
    return link_tile(program, library)


@building_stage(counts=tile_image)
def link(
    objects: Sequence[TileObject], kernels: Sequence[Sequence[ObjectFile]], source: str
) -> tuple[TileImage | Overflow, ...]:
    try:
        linked = libraries(objects, list(chain(*kernels)))
    except LinkError as error:
        raise LinkError(f"{source}: {error}") from None
    return tuple(tile_image.map(zip(objects, linked, strict=True)))
