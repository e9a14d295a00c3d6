"""From a tile's object, the runtime and the kernels to the tile's image."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from ipuflow.base.arrays import ints, round_up
from ipuflow.compiler.backend.codegen import SECTIONS, TileObject
from ipuflow.compiler.memory import runtime
from ipuflow.elf.link import Image, Linkage, LinkedSegment, OutOfSpaceError
from ipuflow.elf.objects import ObjectFile
from ipuflow.target import memory
from ipuflow.target.isa.forms import form

_JUMP_BYTES = 8  # the hardware enters at a jump to `main`, so that no routine's code depends on where that is
_ADDRESS = attrgetter("address")


@dataclass(frozen=True, repr=False)
class TileImage(Image):
    nodes: bytes  # as its object has them


@dataclass(frozen=True)
class Overflow:
    """A tile's code is too long. The sizes are in bytes."""

    parts: dict[str, int]
    needed: int
    available: int


def libraries(programs: Sequence[TileObject], objects: Sequence[ObjectFile]) -> list[Image | Overflow]:
    """For each tile, the routines that it calls, linked. An edit to the others cannot affect it."""
    needs = [(program.callees, program.code_regions) for program in programs]
    linked = {need: _library(objects, *need) for need in set(needs)}
    return [linked[need] for need in needs]


def _library(objects: Sequence[ObjectFile], callees: Sequence[str], regions: Sequence[range]) -> Image | Overflow:
    room = [regions[0][_JUMP_BYTES:], *regions[1:]]
    try:
        image = Linkage(objects, room, callees[0], callees, data_regions=[runtime.KERNEL_DATA]).image()
    except OutOfSpaceError as error:
        part = "kernels' own data" if error.available == len(runtime.KERNEL_DATA) else "kernels"
        return Overflow({part: error.needed}, error.needed, error.available)
    named = {name: span for name, span in image.symbols.items() if span[1] or name in callees}
    return Image(memory.LOAD_BASE, image.segments, named)


def link_tile(program: TileObject, library: Image | Overflow) -> TileImage | Overflow:
    """Each section of the program goes in the first region that still has room for it."""
    if isinstance(library, Overflow):
        return library
    regions = program.code_regions
    cursors = [_first_free(region, library.segments) for region in regions]
    starts = []
    for section in program.sections:
        ends = [round_up(cursor, 8) + len(section) for cursor in cursors]
        chosen = next((number for number, end in enumerate(ends) if end <= regions[number].stop), -1)
        starts.append(ends[chosen] - len(section))
        cursors[chosen] = ends[chosen]
    if cursors[-1] > regions[-1].stop:
        return _overflow(program, library, cursors[-1] - regions[-1].stop)

    addresses = ints([*starts, *(library.symbols[name][0] for name in program.callees)])
    index, target, shift = np.frombuffer(program.references, "<u4").reshape(-1, 3).T
    main, *pools = program.sections
    code = np.frombuffer(main, "<u4").copy()
    code[index] += (addresses[target] >> shift).astype(np.uint32)
    pieces = [
        LinkedSegment(memory.LOAD_BASE, form("bri").encode(starts[0] >> 2).to_bytes(4, "little")),
        *library.segments,
        *map(LinkedSegment, starts, (code.tobytes(), *pools)),
    ]
    own = {name: (start, len(data)) for name, start, data in zip(SECTIONS, starts, program.sections, strict=True)}
    joined = [_joined(pieces, region) for region in (*regions, runtime.KERNEL_DATA)]
    segments = sorted((segment for segment in (*joined, *program.data) if segment.data), key=_ADDRESS)
    return TileImage(memory.LOAD_BASE, tuple(segments), library.symbols | own, program.nodes)


def _first_free(region: range, segments: Sequence[LinkedSegment]) -> int:
    ends = [segment.address + len(segment.data) for segment in segments if segment.address in region]
    return max(ends, default=region.start)


def _joined(pieces: Sequence[LinkedSegment], region: range) -> LinkedSegment:
    joined = bytearray()
    for piece in sorted(pieces, key=_ADDRESS):
        if piece.address in region and piece.data:
            joined += bytes(piece.address - region.start - len(joined)) + piece.data
    return LinkedSegment(region.start, bytes(joined))


def _overflow(program: TileObject, library: Image, excess: int) -> Overflow:
    names = ("calls of kernels", "exchange rows", "rows for host transfers")
    parts = {name: len(section) for name, section in zip(names, program.sections, strict=True)}
    parts["kernels"] = sum(len(segment.data) for segment in library.segments)
    available = sum(map(len, program.code_regions))
    return Overflow(parts, available + excess, available)
