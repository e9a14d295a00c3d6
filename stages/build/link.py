"""Each tile's object, with the routines that it calls, to its linked code."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.memory.out_of_memory import OutOfMemory, out_of_code_memory

if TYPE_CHECKING:
    from ipuflow.compiler.backend.codegen import ChipObjects
    from ipuflow.compiler.backend.frame import Resolved
    from ipuflow.compiler.backend.linking import LinkedChip
    from ipuflow.compiler.memory.placement import Placement
    from ipuflow.elf.objects import ObjectFile


@building_stage(counts="tile images", rejection=OutOfMemory)
def link(
    programs: Resolved,
    objects: ChipObjects,
    kernels: Sequence[Sequence[ObjectFile]],
    placement: Placement | None,
    source: str,
) -> LinkedChip | OutOfMemory:
    from ipuflow.compiler.backend.linking import Overflow, link_chip
    from ipuflow.elf.reach import LinkError

    try:
        linked = link_chip(programs.code, objects, list(chain(*kernels)))
    except LinkError as error:
        raise LinkError(f"{source}: {error}") from None
    if isinstance(linked, Overflow):
        return out_of_code_memory(linked.parts, linked.needed, linked.available, linked.tile, placement)
    return linked
