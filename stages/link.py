"""Each tile's object, with the routines that it calls, to its image."""

from collections.abc import Iterable, Sequence
from itertools import chain

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.codegen import TileObject
from ipuflow.compiler.linking import Overflow, TileImage, libraries, link_tile
from ipuflow.elf.link import Image
from ipuflow.elf.objects import ObjectFile


def _each_tile(
    objects: Sequence[TileObject], kernels: Sequence[Sequence[ObjectFile]]
) -> Iterable[tuple[TileObject, Image | Overflow]]:
    return zip(objects, libraries(objects, list(chain(*kernels))), strict=True)


@building_stage(items=_each_tile)
def link(program: TileObject, library: Image | Overflow) -> TileImage | Overflow:
    return link_tile(program, library)
