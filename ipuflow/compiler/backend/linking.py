"""From the tiles' objects, the runtime and the kernels to each tile's image."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import TypeAlias

import numpy as np

from ipuflow.base.arrays import Ints, Words, bounds, expand, ints, joined, round_up, split
from ipuflow.base.items import cached_batches
from ipuflow.base.pieces import Pieces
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


ImagePart: TypeAlias = tuple[int, int, bytes | memoryview | Pieces]  # its address, its kind, and its bytes
_ENTRY, _ROUTINES, _DATA, *_SECTION_KINDS = range(3 + len(SECTIONS))


@dataclass(frozen=True)
class Library:
    """The routines that some tiles call, linked."""

    segments: tuple[LinkedSegment, ...]
    names: tuple[str, ...]
    spans: Ints  # the address and the size of each


@dataclass(frozen=True)
class LinkedChip:
    """What linking adds to the tiles' programs. Their pools are not copied here, since no address in them changes."""

    libraries: tuple[Library, ...]
    library_of: Ints  # by tile
    starts: Ints  # by tile and section
    sizes: Ints
    mains: Words  # end to end

    def parts(self, code: ChipCode) -> list[list[ImagePart]]:
        """By tile, the segments of its image, in order of address. Nothing large is copied."""
        pools = code.pools.contents()
        mains = split(self.mains, bounds(self.sizes[:, 0] // 4))
        libraries = [[(part.address, _ROUTINES, part.data) for part in library.segments] for library in self.libraries]
        images: list[list[ImagePart]] = []
        for tile, (library, starts) in enumerate(zip(self.library_of.tolist(), self.starts.tolist(), strict=True)):
            entry = _JUMP.encode(starts[0] >> 2).to_bytes(_JUMP_BYTES, "little")
            contents: list[memoryview | Pieces] = [mains[tile], pools[tile], pools[len(code) + tile]]
            sections = zip(starts, _SECTION_KINDS, contents, strict=True)
            images.append([(memory.LOAD_BASE, _ENTRY, entry), *libraries[library], *sections])
        for tile, address, start, stop in code.data.tolist():
            images[tile].append((address, _DATA, code.data_bytes[start:stop]))
        return [sorted((part for part in image if part[2]), key=itemgetter(0)) for image in images]

    def images(self, code: ChipCode) -> tuple[Image, ...]:
        """Without the spare program's."""
        return tuple(self._image(tile, parts) for tile, parts in enumerate(self.parts(code)[:-1]))

    def routines(self, numbers: Sequence[int]) -> tuple[Ints, list[str]]:
        """A row for each routine and section of some programs: the program's place among them, the address, the size,
        and its place in the names.
        """
        codes: dict[str, int] = {}
        own_codes = [codes.setdefault(name, len(codes)) for name in SECTIONS]
        library_codes = [codes.setdefault(name, len(codes)) for library in self.libraries for name in library.names]
        in_libraries = np.column_stack([np.vstack([library.spans for library in self.libraries]), library_codes])
        edges = bounds(ints([len(library.names) for library in self.libraries]))
        library_of = self.library_of[numbers]
        tiles, number = expand(np.diff(edges)[library_of])
        sections = [self.starts[numbers].ravel(), self.sizes[numbers].ravel(), np.tile(own_codes, len(numbers))]
        table = np.vstack(
            [
                np.column_stack([tiles, in_libraries[edges[library_of][tiles] + number]]),
                np.column_stack([np.repeat(np.arange(len(numbers)), len(SECTIONS)), *sections]),
            ]
        )
        table = table[table[:, 2] > 0]
        return table[np.argsort(table[:, 0], kind="stable")], list(codes)

    def _image(self, tile: int, parts: list[ImagePart]) -> Image:
        library = self.libraries[self.library_of[tile]]
        spans = [*library.spans.tolist(), *zip(self.starts[tile].tolist(), self.sizes[tile].tolist(), strict=True)]
        symbols = {name: (address, size) for name, (address, size) in zip(library.names + SECTIONS, spans, strict=True)}
        segments = tuple(LinkedSegment(address, bytes(data)) for address, _, data in parts)
        return Image(memory.LOAD_BASE, segments, symbols)


@dataclass(frozen=True)
class Overflow:
    """A tile's code is too long. The sizes are in bytes."""

    tile: int
    parts: dict[str, int]
    needed: int
    available: int


def link_chip(code: ChipCode, programs: ChipObjects, objects: Sequence[ObjectFile]) -> LinkedChip | Overflow:
    """If several tiles overflow, it gives the worst."""
    libraries = _Libraries(code, objects)
    sizes = np.column_stack([4 * np.diff(programs.edges), *code.pools.sizes.reshape(2, -1)])
    library_of = []
    starts = []
    overflows = []
    for tile, own_sizes in enumerate(sizes.tolist()):
        try:
            number = libraries.number_for(tile)
        except OutOfSpaceError as error:
            part = "kernels' own data" if error.available == len(runtime.KERNEL_DATA) else "kernels"
            overflows.append(Overflow(tile, {part: error.needed}, error.needed, error.available))
            continue
        own_starts, excess = _place_sections(own_sizes, libraries.spare[number])
        if excess > 0:
            regions = code.regions[code.region_of[tile]]
            overflows.append(_overflow(tile, own_sizes, regions, libraries.linked[number], excess))
        library_of.append(number)
        starts.append(own_starts)
    if overflows:
        return max(overflows, key=lambda overflow: overflow.needed - overflow.available)

    addends = _addends(code, ints(starts), ints(libraries.symbol_addresses)[library_of])
    routines = [libraries.linked[number].segments for number in library_of]
    *own, spare = zip(split(programs.instructions, programs.edges), addends, routines, strict=True)
    mains, _ = joined([*relocate.map(own), *relocate.make([spare])])
    return LinkedChip(tuple(libraries.linked), ints(library_of), ints(starts), ints(sizes), mains.view("<u4"))


def _addends(code: ChipCode, starts: Ints, symbol_addresses: Ints) -> list[memoryview]:
    """By tile, a word for `NO_TARGET` and for each target, to add to the instructions that name it."""
    callees = np.take_along_axis(symbol_addresses, code.callees, axis=1)
    # Jumps and calls count words, and the addresses of rows and tables count bytes.
    table = np.column_stack([np.zeros(len(code), np.int64), starts[:, 0] >> 2, starts[:, 1:], callees >> 2])
    is_used = np.column_stack([np.ones((len(code), 1 + len(SECTIONS)), bool), code.callees >= 0])
    return split(table[is_used].astype("<u4"), bounds(is_used.sum(axis=1)))


@cached_batches("tile images")
def relocate(tiles: Sequence[tuple[memoryview, memoryview, tuple[LinkedSegment, ...]]]) -> list[memoryview]:
    """Each tile's code, from its instructions and its addends.

    Its routines are an argument only so that a tile counts as linked again whenever its image has other code.
    """
    data, edges = joined([instructions for instructions, _, _ in tiles])
    addends, addend_edges = joined([addends for _, addends, _ in tiles])
    edges //= INSTRUCTION.itemsize
    instructions = data.view(INSTRUCTION)
    places = np.repeat(addend_edges[:-1] // 4 - NO_TARGET, np.diff(edges)) + instructions["target"]
    return split(instructions["word"] + addends.view("<u4")[places], edges)


class _Libraries:
    """Each set of routines is linked once, with no others, so that an edit to those cannot affect it."""

    def __init__(self, code: ChipCode, objects: Sequence[ObjectFile]) -> None:
        self.linked: list[Library] = []
        self.spare: list[list[range]] = []  # by library, what it leaves of each region
        self.symbol_addresses: list[list[int]] = []  # by library, and by symbol of the code. 0 if it has no such one
        self._code = code
        self._keys = np.column_stack([code.region_of, np.sort(code.callees, axis=1)])
        self._resolver = Resolver(objects, {})
        self._numbers: dict[bytes, int] = {}

    def number_for(self, tile: int) -> int:
        key = self._keys[tile].tobytes()
        if key not in self._numbers:
            self._link(self._code.callees_of(tile), self._code.regions[self._code.region_of[tile]])
            self._numbers[key] = len(self.linked) - 1
        return self._numbers[key]

    def _link(self, callees: Sequence[str], regions: Sequence[range]) -> None:
        room = [regions[0][_JUMP_BYTES:], *regions[1:]]
        image = Linkage(self._resolver, room, callees[0], callees, [runtime.KERNEL_DATA]).image()
        called = set(callees)
        named = {name: span for name, span in image.symbols.items() if span[1] or name in called}
        self.linked.append(Library(image.segments, tuple(named), ints(list(named.values()))))
        self.spare.append([range(_first_free(region, image.segments), region.stop) for region in regions])
        self.symbol_addresses.append([named[name][0] if name in called else 0 for name in self._code.symbols])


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
