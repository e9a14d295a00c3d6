"""The linker: keep what an entry point reaches, place it in regions of memory, and relocate it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import TypeAlias

from ipuflow.arrays import round_up
from ipuflow.elf.objects import ABSOLUTE, UNDEFINED, ObjectFile, Section, Symbol
from ipuflow.elf.relocations import NONE, RelocationError, relocate
from ipuflow.errors import Error

_SectionId: TypeAlias = tuple[int, int]  # object, section
_Definition: TypeAlias = tuple[int, Symbol]  # object, symbol


class LinkError(Error):
    """Objects cannot be linked."""


class OutOfSpaceError(LinkError):
    def __init__(self, needed: int, available: int) -> None:
        super().__init__(f"the code needs {needed:,} bytes and its regions hold {available:,}")
        self.needed, self.available = needed, available


@dataclass(frozen=True)
class Segment:
    address: int
    data: bytes


@dataclass(frozen=True)
class Image:
    entry: int
    segments: tuple[Segment, ...]
    symbols: dict[str, tuple[int, int]]  # name: (address, size)

    def __repr__(self) -> str:
        spans = ", ".join(f"{each.address:#x}..{each.address + len(each.data):#x}" for each in self.segments)
        return f"<image at {spans}: {', '.join(sorted(self.symbols, key=self.symbols.__getitem__))}>"

    def name_of(self, pc: int) -> str | None:
        """An address as `symbol+0x8`."""
        before = [(address, name) for name, (address, _) in self.symbols.items() if address <= pc]
        return f"{max(before)[1]}+{pc - max(before)[0]:#x}" if before else None


def link(
    objects: Sequence[ObjectFile],
    regions: Sequence[range],
    entry: str,
    retained: Iterable[str] = (),
    externals: Mapping[str, int] | None = None,
) -> Image:
    """Link `objects`, laying their sections down in order. `externals` give undefined symbols their values."""
    linker = _Linker(objects, externals or {})
    kept = linker.reachable([entry, *retained])
    addresses = linker.place(kept, sorted(regions, key=lambda region: region.start))
    symbols = {
        symbol.name: (addresses[index, symbol.section] + symbol.value, symbol.size)
        for index, obj in enumerate(objects)
        for symbol in obj.symbols
        if symbol.name and (index, symbol.section) in addresses
    }
    pieces = [Segment(addresses[each], linker.relocated(each, addresses)) for each in kept]
    return Image(linker.value(linker.definitions[entry], addresses), _join(pieces, regions), symbols)


def prune(objects: Sequence[ObjectFile], roots: Iterable[str], elsewhere: Iterable[str] = ()) -> tuple[ObjectFile, ...]:
    """Just what `roots` reach, in a form that no edit to the rest can change. `elsewhere` names outside symbols."""
    kept = _Linker(objects, dict.fromkeys(elsewhere, 0)).reachable(list(roots))
    return tuple(
        _with_only(objects[index], [section for _, section in group]) for index, group in groupby(kept, itemgetter(0))
    )


def _with_only(obj: ObjectFile, sections: list[int]) -> ObjectFile:
    used = {entry.symbol for section in sections for entry in obj.sections[section].relocations}
    symbols = [index for index, symbol in enumerate(obj.symbols) if index in used or symbol.section in sections]
    section_number = {old: new for new, old in enumerate(sections)} | {ABSOLUTE: ABSOLUTE}
    symbol_number = {old: new for new, old in enumerate(symbols)}

    def renumbered(section: Section) -> Section:
        entries = (replace(entry, symbol=symbol_number[entry.symbol]) for entry in section.relocations)
        return replace(section, relocations=tuple(entries))

    return ObjectFile(
        obj.name,
        tuple(renumbered(obj.sections[index]) for index in sections),
        tuple(replace(obj.symbols[i], section=section_number.get(obj.symbols[i].section, UNDEFINED)) for i in symbols),
    )


class _Linker:
    def __init__(self, objects: Sequence[ObjectFile], externals: Mapping[str, int]) -> None:
        self.objects = objects
        self.definitions: dict[str, _Definition] = {}
        for index, obj in enumerate(objects):
            for symbol in obj.symbols:
                if symbol.binding != "local" and symbol.section != UNDEFINED:
                    self._define(index, symbol)
        self.externals = {name: (0, Symbol(name, ABSOLUTE, value)) for name, value in externals.items()}
        self.definitions = self.externals | self.definitions

    def _define(self, index: int, symbol: Symbol) -> None:
        rival = self.definitions.get(symbol.name)
        if rival is None or (rival[1].binding, symbol.binding) == ("weak", "global"):
            self.definitions[symbol.name] = index, symbol
        elif symbol.binding == "global":
            first, second = self.objects[rival[0]].name, self.objects[index].name
            raise LinkError(f'"{symbol.name}" is defined in both {first} and {second}; rename one of them')

    def _section(self, section: _SectionId) -> Section:
        return self.objects[section[0]].sections[section[1]]

    def _resolve(self, index: int, symbol: Symbol) -> _Definition:
        if symbol.binding == "local":
            return index, symbol
        if symbol.name not in self.definitions:
            raise LinkError(f'{self.objects[index].name} uses "{symbol.name}", which no object defines')
        return self.definitions[symbol.name]

    def reachable(self, roots: list[str]) -> list[_SectionId]:
        for name in roots:
            if name not in self.definitions:
                raise LinkError(f'no object defines "{name}"; is its .globl directive missing?')
        kept: set[_SectionId] = set()
        pending = [self.definitions[name] for name in roots]
        while pending:
            index, symbol = pending.pop()
            if symbol.section != ABSOLUTE and (index, symbol.section) not in kept:
                kept.add((index, symbol.section))
                used = {entry.symbol for entry in self._section((index, symbol.section)).relocations if entry.type}
                pending += (self._resolve(index, self.objects[index].symbols[each]) for each in sorted(used))
        return sorted(kept)

    def place(self, kept: list[_SectionId], regions: list[range]) -> dict[_SectionId, int]:
        addresses, remaining, cursor = {}, list(regions), regions[0].start
        for each in kept:
            section = self._section(each)
            while len(remaining) > 1 and round_up(cursor, section.alignment) + len(section.data) > remaining[0].stop:
                remaining.pop(0)
                cursor = remaining[0].start
            addresses[each] = round_up(cursor, section.alignment)
            cursor = addresses[each] + len(section.data)
        if cursor > remaining[0].stop:
            available = sum(map(len, regions))
            raise OutOfSpaceError(available + cursor - remaining[0].stop, available)
        return addresses

    def value(self, definition: _Definition, addresses: dict[_SectionId, int]) -> int:
        index, symbol = definition
        return symbol.value + (0 if symbol.section == ABSOLUTE else addresses[index, symbol.section])

    def relocated(self, each: _SectionId, addresses: dict[_SectionId, int]) -> bytes:
        obj, section = self.objects[each[0]], self._section(each)
        data = bytearray(section.data)
        for entry in section.relocations:
            if entry.type != NONE:
                symbol = obj.symbols[entry.symbol]
                external = self.externals.get(symbol.name) if symbol.section == UNDEFINED else None
                target = self.value(external or self._resolve(each[0], symbol), addresses)
                try:
                    relocate(data, entry.offset, entry.type, target + entry.addend)
                except RelocationError as error:
                    raise LinkError(f"{obj.name}: {section.name}+{entry.offset:#x}: {error}") from None
        return bytes(data)


def _join(pieces: list[Segment], regions: Sequence[range]) -> tuple[Segment, ...]:
    """One segment for each region in use, with zeros in the gaps that alignment left."""
    segments = []
    for region in sorted(regions, key=lambda region: region.start):
        inside = [piece for piece in pieces if piece.address in region and piece.data]
        if inside:
            data = bytearray()
            for piece in inside:
                data += bytes(piece.address - inside[0].address - len(data)) + piece.data
            segments.append(Segment(inside[0].address, bytes(data)))
    return tuple(segments)
