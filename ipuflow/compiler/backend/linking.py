"""From the tiles' objects, the runtime and the kernels to each tile's image."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import TypeAlias

import numpy as np

from ipuflow.base.arrays import Ints, Words, bounds, ints, joined, round_up, split
from ipuflow.base.items import cached_batches
from ipuflow.compiler.backend.codegen import INSTRUCTION, NO_TARGET, SECTIONS, ChipObjects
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


ImagePart: TypeAlias = tuple[int, int, bytes | memoryview]  # its address, a number for its kind, and its bytes


@dataclass(frozen=True)
class Library:
    """The routines that some tiles call, linked."""

    segments: tuple[LinkedSegment, ...]
    names: tuple[str, ...]
    spans: Ints  # the address and the size of each

    @functools.cached_property
    def addresses(self) -> dict[str, int]:
        return dict(zip(self.names, self.spans[:, 0].tolist(), strict=True))


# Its instructions, its library, its callees, and the address of each section.
_TileToLink: TypeAlias = tuple[memoryview, Library, Sequence[str], int, int, int]


@dataclass(frozen=True)
class LinkedChip:
    """What linking adds to the tiles' programs. Their pools are not copied here, since no address in them changes."""

    libraries: tuple[Library, ...]
    library_of: Ints  # by tile
    starts: Ints  # by tile and section
    sizes: Ints
    mains: Words  # end to end

    @functools.cached_property
    def _main_edges(self) -> Ints:
        return bounds(self.sizes[:, 0] // 4)

    def parts(self, code: ChipCode, tile: int) -> list[ImagePart]:
        """The segments of a tile's image, in order of address. Nothing large is copied."""
        main, rows, tables = self.starts[tile].tolist()
        row_pool, table_pool = code.pools_of(tile)
        main_words = self.mains[self._main_edges[tile] : self._main_edges[tile + 1]]
        kinds: list[Sequence[tuple[int, bytes | memoryview]]] = [
            [(memory.LOAD_BASE, _JUMP.encode(main >> 2).to_bytes(_JUMP_BYTES, "little"))],
            [(segment.address, segment.data) for segment in self.libraries[self.library_of[tile]].segments],
            [(main, main_words.view(np.uint8).data)],
            [(rows, row_pool.view(np.uint8).data)],
            [(tables, table_pool.view(np.uint8).data)],
            [(segment.address, segment.data) for segment in code.data_of(tile)],
        ]
        parts = [(address, kind, data) for kind, segments in enumerate(kinds) for address, data in segments if data]
        return sorted(parts, key=itemgetter(0))

    def _image(self, code: ChipCode, tile: int) -> Image:
        library = self.libraries[self.library_of[tile]]
        spans = [*library.spans.tolist(), *zip(self.starts[tile].tolist(), self.sizes[tile].tolist(), strict=True)]
        symbols = {name: (address, size) for name, (address, size) in zip(library.names + SECTIONS, spans, strict=True)}
        segments = tuple(LinkedSegment(address, bytes(data)) for address, _, data in self.parts(code, tile))
        return Image(memory.LOAD_BASE, segments, symbols)

    def images(self, code: ChipCode) -> tuple[Image, ...]:
        """Without the spare program's."""
        return tuple(self._image(code, tile) for tile in range(len(code) - 1))


@dataclass(frozen=True)
class Overflow:
    """A tile's code is too long. The sizes are in bytes."""

    tile: int
    parts: dict[str, int]
    needed: int
    available: int


def link_chip(code: ChipCode, programs: ChipObjects, objects: Sequence[ObjectFile]) -> LinkedChip | Overflow:
    """If several tiles overflow, it gives the worst."""
    libraries = _Libraries(objects)
    sizes = 4 * np.column_stack([np.diff(programs.edges), *np.diff(code.pool_edges).reshape(2, -1)])
    shared = functools.cache(tuple)  # equal lists become one object, which is hashed once
    library_of = []
    starts = []
    relocations: list[_TileToLink] = []
    overflows = []
    for tile, instructions in enumerate(split(programs.instructions, programs.edges)):
        callees = shared(code.callees_of(tile))
        regions = code.regions[code.region_of[tile]]
        try:
            number = libraries.number_of(callees, regions)
        except OutOfSpaceError as error:
            part = "kernels' own data" if error.available == len(runtime.KERNEL_DATA) else "kernels"
            overflows.append(Overflow(tile, {part: error.needed}, error.needed, error.available))
            continue
        library = libraries.linked[number]
        own_starts, excess = _place_sections(sizes[tile].tolist(), libraries.spare[number])
        if excess > 0:
            overflows.append(_overflow(tile, sizes[tile].tolist(), regions, library, excess))
        library_of.append(number)
        starts.append(own_starts)
        main, rows, tables = own_starts
        relocations.append((instructions, library, callees, main, rows, tables))
    if overflows:
        return max(overflows, key=lambda overflow: overflow.needed - overflow.available)
    *own, spare = relocations
    mains, _ = joined([*relocate.map(own), *relocate.make([spare])])
    return LinkedChip(tuple(libraries.linked), ints(library_of), ints(starts), ints(sizes), mains.view("<u4"))


@cached_batches("tile images")
def relocate(tiles: Sequence[_TileToLink]) -> list[memoryview]:
    """Each tile's code, with every address in it."""
    # What each target adds to the instructions that name it. Those that jump count words, and the others bytes.
    addends = [
        [0, main >> 2, rows, tables, *[library.addresses[name] >> 2 for name in callees]]
        for _, library, callees, main, rows, tables in tiles
    ]
    firsts = bounds(ints(list(map(len, addends))))[:-1] - NO_TARGET
    data, edges = joined([tile[0] for tile in tiles])
    edges //= INSTRUCTION.itemsize
    instructions = data.view(INSTRUCTION)
    places = np.repeat(firsts, np.diff(edges)) + instructions["target"]
    return split(instructions["word"] + np.fromiter(chain.from_iterable(addends), "<u4")[places], edges)


class _Libraries:
    """Each set of routines is linked once, with no others, so that an edit to those cannot affect it."""

    def __init__(self, objects: Sequence[ObjectFile]) -> None:
        self.linked: list[Library] = []
        self.spare: list[list[range]] = []  # by library, what it leaves of each region
        self._resolver = Resolver(objects, {})
        self._numbers: dict[tuple[frozenset[str], tuple[range, ...]], int] = {}

    def number_of(self, callees: Sequence[str], regions: tuple[range, ...]) -> int:
        key = frozenset(callees), regions
        if key not in self._numbers:
            library = self._link(callees, regions)
            self._numbers[key] = len(self.linked)
            self.linked.append(library)
            self.spare.append([range(_first_free(region, library.segments), region.stop) for region in regions])
        return self._numbers[key]

    def _link(self, callees: Sequence[str], regions: Sequence[range]) -> Library:
        room = [regions[0][_JUMP_BYTES:], *regions[1:]]
        image = Linkage(self._resolver, room, callees[0], callees, [runtime.KERNEL_DATA]).image()
        called = set(callees)
        named = {name: span for name, span in image.symbols.items() if span[1] or name in called}
        return Library(image.segments, tuple(named), ints(list(named.values())))


def _place_sections(sizes: Sequence[int], regions: Sequence[range]) -> tuple[list[int], int]:
    """Each goes in the first region that still has room for it. Also returns by how much the last is overrun."""
    cursors = [region.start for region in regions]
    starts = []
    for size in sizes:
        chosen = 0
        while chosen < len(regions) - 1 and round_up(cursors[chosen], 8) + size > regions[chosen].stop:
            chosen += 1
        starts.append(round_up(cursors[chosen], 8))
        cursors[chosen] = starts[-1] + size
    return starts, cursors[-1] - regions[-1].stop


def _first_free(region: range, segments: Sequence[LinkedSegment]) -> int:
    ends = [segment.address + len(segment.data) for segment in segments if segment.address in region]
    return max(ends, default=region.start)


def _overflow(tile: int, sizes: Sequence[int], regions: Sequence[range], library: Library, excess: int) -> Overflow:
    parts = dict(zip(_SECTION_TITLES, sizes, strict=True))
    parts["kernels"] = sum(len(segment.data) for segment in library.segments)
    available = sum(map(len, regions))
    return Overflow(tile, parts, available + excess, available)
