"""Each tile's object, with the routines that it calls, to its image."""

from collections.abc import Iterable, Sequence
from itertools import chain

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.backend.codegen import TileObject
from ipuflow.compiler.backend.linking import Overflow, TileImage, libraries, link_tile
from ipuflow.elf.link import Image
from ipuflow.elf.objects import ObjectFile
from ipuflow.elf.reach import LinkError


def _each_tile(
    objects: Sequence[TileObject], kernels: Sequence[Sequence[ObjectFile]], source: str
) -> Iterable[tuple[TileObject, Image | Overflow]]:
    try:
        return zip(objects, libraries(objects, list(chain(*kernels))), strict=True)
    except LinkError as error:
        raise LinkError(f"{source}: {error}") from None


@building_stage(items=_each_tile)
def link(program: TileObject, library: Image | Overflow) -> TileImage | Overflow:
    return link_tile(program, library)
