"""The levels of a build tile by tile, for a user who wants to look at them. They leave out the spare program."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import stage

if TYPE_CHECKING:
    from ipuflow.compiler.backend.codegen import ChipObjects, TileObject
    from ipuflow.compiler.backend.frame import Resolved
    from ipuflow.compiler.backend.linking import LinkedChip
    from ipuflow.compiler.backend.tile_code import TileCode
    from ipuflow.elf.link import Image


@stage
def programs(resolved: Resolved) -> tuple[TileCode, ...]:
    return tuple(resolved.code[tile] for tile in range(len(resolved.code) - 1))


@stage
def objects(generated: ChipObjects) -> tuple[TileObject, ...]:
    return tuple(generated[tile] for tile in range(len(generated) - 1))


@stage
def images(resolved: Resolved, linked: LinkedChip) -> tuple[Image, ...]:
    return linked.images(resolved.code)
