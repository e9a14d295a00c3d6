"""From the tiles' objects, the runtime and the kernels to each tile's image."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from ipuflow.base.arrays import Ints, ints, round_up
from ipuflow.base.items import cached_items
from ipuflow.compiler.backend.codegen import SECTIONS, TileObject
from ipuflow.compiler.backend.tile_code import ChipCode
from ipuflow.compiler.memory import runtime
from ipuflow.elf.link import Image, Linkage, LinkedSegment, OutOfSpaceError
from ipuflow.elf.objects import ObjectFile
from ipuflow.elf.reach import Resolver
from ipuflow.target import memory
from ipuflow.target.isa.forms import form

_JUMP_BYTES = 8  # the hardware enters at a jump to `main`, so that no routine's code depends on where that is
_JUMP = form("bri")
_SECTION_TITLES = ("calls of kernels", "exchange rows", "rows for host transfers")


@dataclass(frozen=True)
class LinkedChip:
    """What linking adds to the tiles' programs. Their pools are not copied here, since no address in them changes."""

    libraries: tuple[Image, ...]  # the routines that some tiles call, linked
    library_of: Ints  # by tile
    starts: Ints  # by tile and section
    sizes: Ints
    mains: tuple[bytes, ...]

    def segments(self, code: ChipCode, tile: int) -> tuple[LinkedSegment, ...]:
        starts = self.starts[tile].tolist()
        parts = [
            LinkedSegment(memory.LOAD_BASE, _JUMP.encode(starts[0] >> 2).to_bytes(_JUMP_BYTES, "little")),
            *self.libraries[self.library_of[tile]].segments,
            *map(LinkedSegment, starts, (self.mains[tile], *code.pools_of(tile))),
            *code.data_of(tile),
        ]
        return tuple(sorted((part for part in parts if part.data), key=attrgetter("address")))

    def symbols(self, tile: int) -> dict[str, tuple[int, int]]:
        """The address and the size of each routine and section."""
        sections = zip(self.starts[tile].tolist(), self.sizes[tile].tolist(), strict=True)
        library: Image = self.libraries[self.library_of[tile]]
        return library.symbols | dict(zip(SECTIONS, sections, strict=True))

    def images(self, code: ChipCode) -> tuple[Image, ...]:
        """Without the spare program's."""
        tiles = range(len(code) - 1)
        return tuple(Image(memory.LOAD_BASE, self.segments(code, tile), self.symbols(tile)) for tile in tiles)


@dataclass(frozen=True)
class Overflow:
    """A tile's code is too long. The sizes are in bytes."""

    tile: int
    parts: dict[str, int]
    needed: int
    available: int


def link_chip(code: ChipCode, programs: Sequence[TileObject], objects: Sequence[ObjectFile]) -> LinkedChip | Overflow:
    """If several tiles overflow, it gives the worst."""
    libraries = _Libraries(objects)
    sizes = np.column_stack([[len(program.main) for program in programs], np.diff(code.pool_edges).reshape(-1, 2)])
    shared = functools.cache(tuple)  # equal lists become one object, which is hashed once
    library_of = []
    starts = []
    relocations: list[tuple[bytes, bytes, Image, Sequence[str], *tuple[int, ...]]] = []
    overflows = []
    for tile, program in enumerate(programs):
        callees = shared(code.callees_of(tile))
        regions = code.regions[code.region_of[tile]]
        try:
            library_of.append(libraries.number_of(callees, regions))
        except OutOfSpaceError as error:
            part = "kernels' own data" if error.available == len(runtime.KERNEL_DATA) else "kernels"
            overflows.append(Overflow(tile, {part: error.needed}, error.needed, error.available))
            continue
        library = libraries.images[library_of[-1]]
        own_starts, excess = _place_sections(sizes[tile].tolist(), regions, library)
        if excess > 0:
            overflows.append(_overflow(tile, sizes[tile].tolist(), regions, library, excess))
        starts.append(own_starts)
        relocations.append((program.main, program.references, library, callees, *own_starts))
    if overflows:
        return max(overflows, key=lambda overflow: overflow.needed - overflow.available)
    *own, spare = relocations
    mains = *relocate.map(own), relocate.function(*spare)
    return LinkedChip(tuple(libraries.images), ints(library_of), ints(starts), ints(sizes), mains)


@cached_items("tile images")
def relocate(main: bytes, references: bytes, library: Image, callees: Sequence[str], *starts: int) -> bytes:
    """A `TileObject`'s code, linked with the routines that it calls. `starts` are the addresses of its sections."""
    addresses = np.array([*starts, *(library.symbols[name][0] for name in callees)], "<u4")
    index, target, shift = np.frombuffer(references, "<u4").reshape(-1, 3).T
    code = np.frombuffer(main, "<u4").copy()
    code[index] += addresses[target] >> shift
    return code.tobytes()


class _Libraries:
    """Each set of routines is linked once, with no others, so that an edit to those cannot affect it."""

    def __init__(self, objects: Sequence[ObjectFile]) -> None:
        self.images: list[Image] = []
        self._objects = objects
        self._resolver = Resolver(objects, {})
        self._numbers: dict[tuple[frozenset[str], tuple[range, ...]], int] = {}

    def number_of(self, callees: Sequence[str], regions: tuple[range, ...]) -> int:
        key = frozenset(callees), regions
        if key not in self._numbers:
            self.images.append(self._link(callees, regions))
            self._numbers[key] = len(self.images) - 1
        return self._numbers[key]

    def _link(self, callees: Sequence[str], regions: Sequence[range]) -> Image:
        reached = dict.fromkeys(number for number, _ in self._resolver.reachable(list(callees)))
        room = [regions[0][_JUMP_BYTES:], *regions[1:]]
        objects = [self._objects[number] for number in reached]
        image = Linkage(objects, room, callees[0], callees, data_regions=[runtime.KERNEL_DATA]).image()
        named = {name: span for name, span in image.symbols.items() if span[1] or name in callees}
        return Image(memory.LOAD_BASE, image.segments, named)


def _place_sections(sizes: Sequence[int], regions: Sequence[range], library: Image) -> tuple[list[int], int]:
    """Each goes in the first region that still has room for it. Also returns by how much the last is overrun."""
    cursors = [_first_free(region, library.segments) for region in regions]
    starts = []
    for size in sizes:
        ends = [round_up(cursor, 8) + size for cursor in cursors]
        chosen = next((number for number, end in enumerate(ends) if end <= regions[number].stop), -1)
        starts.append(ends[chosen] - size)
        cursors[chosen] = ends[chosen]
    return starts, cursors[-1] - regions[-1].stop


def _first_free(region: range, segments: Sequence[LinkedSegment]) -> int:
    ends = [segment.address + len(segment.data) for segment in segments if segment.address in region]
    return max(ends, default=region.start)


def _overflow(tile: int, sizes: Sequence[int], regions: Sequence[range], library: Image, excess: int) -> Overflow:
    parts = dict(zip(_SECTION_TITLES, sizes, strict=True))
    parts["kernels"] = sum(len(segment.data) for segment in library.segments)
    available = sum(map(len, regions))
    return Overflow(tile, parts, available + excess, available)
