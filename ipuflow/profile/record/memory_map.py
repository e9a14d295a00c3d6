"""From a placement and the tiles' linked code to every block of every tile's memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import ceil_div, expand, ints
from ipuflow.compiler.backend.codegen import SECTIONS
from ipuflow.compiler.backend.linking import LinkedChip
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.memory.out_of_memory import Consumer, OutOfMemory
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.plan import Plan
from ipuflow.formats.text_columns import is_one_of
from ipuflow.profile.graph.names import BufferNames
from ipuflow.profile.record.details import Blocks
from ipuflow.profile.record.footprint import RUNTIME_BLOCKS, tile_count
from ipuflow.profile.record.gaps import Rectangles, gaps
from ipuflow.profile.record.tables import concatenate, length, make, take
from ipuflow.target import memory

_Part = tuple[int, int, int, str, str]  # tile, address, bytes, kind and name

_UNBUILT = (memory.LOAD_BASE + 8, memory.HOST_WINDOW.start - memory.LOAD_BASE - 8, "code", "kept for code")


def built_blocks(placement: Placement, linked: LinkedChip, names: BufferNames, plan: Plan) -> Blocks:
    return _blocks(placement, _routines(linked), names, plan)


def code_blocks(linked: LinkedChip) -> Blocks:
    """For a tile program, whose author alone knows what the rest of memory holds."""
    return _fixed(_routines(linked), tile_count(linked), range(-1, 1))


def _routines(linked: LinkedChip) -> list[_Part]:
    table, names = linked.routines(range(tile_count(linked)))
    kinds = ["rows" if name in SECTIONS[1:] else "code" for name in names]
    return [(tile, address, size, kinds[name], names[name]) for tile, address, size, name in table.tolist()]


def attempted_blocks(rejection: OutOfMemory, tiles: int, names: BufferNames) -> Blocks:
    """What found no room is given addresses below the bottom of memory."""
    tile = rejection.tile or 0
    placement = rejection.placement
    if placement is None:
        # The sizes are of one tile, or of all together; and then they are shown at best, spread evenly.
        owners = range(tiles) if rejection.available > memory.SIZE else range(tile, tile + 1)
        shares = [replace(consumer, size=ceil_div(consumer.size, len(owners))) for consumer in rejection.consumers]
        stack = _stacked(shares, 0, memory.END, "tensor", 0, names)
        owner, row = expand(np.full(len(owners), len(shares)))
        kept = _fixed([(number, *_UNBUILT) for number in range(tiles)], tiles, range(-1, 1))
        return concatenate(Blocks, [kept, replace(take(stack, row), tile=owner + owners.start)])
    # Any consumer that is no buffer is code, which was too long.
    buffers = set(zip(placement.roles, placement.nodes, strict=True))
    code = [
        consumer for consumer in rejection.consumers if consumer.node is None and (consumer.role, None) not in buffers
    ]
    unbuilt = [(number, *_UNBUILT) for number in range(tiles) if number != tile or not code]
    bottom = min(memory.BASE, int(placement.addresses.min()))
    unplaced = _stacked(code, tile, bottom, "code", int(placement.last_step.max()), names)
    return concatenate(Blocks, [_blocks(placement, unbuilt, names), unplaced])


def has_room(blocks: Blocks) -> NDArray[np.bool_]:
    """In a build that does not fit, some blocks lie below the memory that they may use."""
    return blocks.address >= np.where(is_one_of(blocks.kind, "tensor"), runtime.DATA.start, memory.BASE)


def _stacked(consumers: Sequence[Consumer], tile: int, top: int, kind: str, last: int, names: BufferNames) -> Blocks:
    sizes = ints([consumer.size for consumer in consumers])
    named = names.columns([consumer.role for consumer in consumers], [consumer.node for consumer in consumers])
    place = {"address": top - np.cumsum(sizes), "bytes": sizes, "first_phase": -1, "last_phase": last}
    return make(Blocks, len(sizes), tile=tile, kind=kind, **named, **place)


def _blocks(placement: Placement, code: list[_Part], names: BufferNames, plan: Plan | None = None) -> Blocks:
    phases = range(-1, int(placement.last_step.max()) + 1)
    is_real = (placement.sizes > 0) & (placement.first_step <= placement.last_step)
    present = placement.present & is_real[:, None]
    buffers = make(
        Blocks,
        len(placement.sizes),
        kind="tensor",
        **names.columns(placement.roles, placement.nodes, plan),
        address=placement.addresses,
        bytes=placement.sizes,
        first_phase=placement.first_step,
        last_phase=placement.last_step,
    )
    buffer, tile = np.nonzero(present)
    tensors = replace(take(buffers, buffer), tile=tile)
    fixed = _fixed(code, present.shape[1], phases)

    owner, start, stop, first, last = gaps(_rectangles(buffers), present, _rectangles(fixed), phases)
    place = {"address": start, "bytes": stop - start, "first_phase": first, "last_phase": last}
    blocks = concatenate(Blocks, [fixed, tensors, make(Blocks, len(owner), tile=owner, kind="gap", **place)])
    return take(blocks, np.lexsort((blocks.first_phase, blocks.address, blocks.tile)))


def _fixed(code: list[_Part], tiles: int, phases: range) -> Blocks:
    """The runtime and the code. Of two blocks that overlap, the later keeps only what lies beyond the earlier."""
    parts = [*((tile, *part) for tile in range(tiles) for part in RUNTIME_BLOCKS), *code]
    tile, address, size, kind, name = zip(*parts, strict=True)
    blocks = make(Blocks, len(parts), tile=tile, address=address, bytes=size, kind=kind, name=name)
    blocks = take(blocks, np.lexsort((-blocks.bytes, blocks.address, blocks.tile)))
    base = blocks.tile * memory.END
    stop = blocks.address + blocks.bytes
    start = np.maximum(blocks.address, np.maximum.accumulate(np.append(0, base + stop))[:-1] - base)
    first = np.full(length(blocks), phases[0])
    last = np.full(length(blocks), phases[-1])
    trimmed = replace(blocks, address=start, bytes=stop - start, first_phase=first, last_phase=last)
    return take(trimmed, np.flatnonzero(stop > start))


def _rectangles(blocks: Blocks) -> Rectangles:
    return Rectangles(blocks.tile, blocks.address, blocks.address + blocks.bytes, blocks.first_phase, blocks.last_phase)
