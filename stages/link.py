"""Each tile's object, with the routines that it calls, to its image."""

from collections.abc import Iterable
from itertools import repeat

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.linking import libraries, link_tile
from ipuflow.compiler.misfit import Misfit
from ipuflow.compiler.place import Placement
from ipuflow.compiler.runtime import code_limit
from ipuflow.elf.link import Image
from ipuflow.elf.objects import ObjectFile

_Objects = tuple[ObjectFile, ...]


def _each_tile(
    objects: _Objects, kernels: _Objects, placement: Placement
) -> Iterable[tuple[ObjectFile, _Objects, int]]:
    return zip(objects, libraries(objects, kernels), repeat(code_limit(placement.floor)))


@building_stage(items=_each_tile, rejection=Misfit)
def link(program: ObjectFile, library: _Objects, limit: int) -> Image | Misfit:
    return link_tile(program, library, limit)
