"""The linker: keep what an entry point reaches, place it in regions of memory, and relocate it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ipuflow.base.arrays import round_up
from ipuflow.elf.objects import ABSOLUTE, ObjectFile
from ipuflow.elf.reach import Definition, LinkError, Resolver, SectionId
from ipuflow.target import memory


class OutOfSpaceError(LinkError):
    needed: int
    available: int


@dataclass(frozen=True)
class LinkedSegment:
    address: int
    data: bytes


@dataclass(frozen=True)
class Image:
    entry: int
    segments: tuple[LinkedSegment, ...]
    symbols: dict[str, tuple[int, int]]  # name: (address, size)

    def __repr__(self) -> str:
        spans = ", ".join(
            f"{segment.address:#x}..{segment.address + len(segment.data):#x}" for segment in self.segments
        )
        return f"<image at {spans}: {', '.join(sorted(self.symbols, key=self.symbols.__getitem__))}>"

    def name_of(self, pc: int) -> str | None:
        """An address as `symbol+0x8`."""
        before = [(address, name) for name, (address, _) in self.symbols.items() if address <= pc]
        return f"{max(before)[1]}+{pc - max(before)[0]:#x}" if before else None


def link(
    objects: Sequence[ObjectFile], regions: Sequence[range], entry: str, data_regions: Sequence[range] = ()
) -> Image:
    return Linkage(Resolver(objects, {}), regions, entry, data_regions=data_regions).image()


class Linkage:
    """Sections are laid down in order, and go on to the next region for good when one does not fit.

    Data goes among the code unless it has `data_regions`, which it needs if workers are to read it.
    """

    def __init__(
        self,
        resolver: Resolver,
        regions: Sequence[range],
        entry: str,
        retained: Iterable[str] = (),
        data_regions: Sequence[range] = (),
    ) -> None:
        self.resolver = resolver
        self.objects = resolver.objects
        self.entry = entry
        self.regions = sorted([*regions, *data_regions], key=lambda region: region.start)
        for region, following in zip(self.regions, [*self.regions[1:], range(memory.END, memory.END)], strict=True):
            if not memory.BASE <= region.start <= region.stop <= following.start:
                raise LinkError(
                    f"region {region.start:#x}..{region.stop:#x} leaves the tile's memory, or overlaps another"
                )
        self.addresses: dict[SectionId, int] = {}
        kept = self.resolver.reachable([entry, *retained])
        data = [section for section in kept if data_regions and "x" not in self.resolver.section(section).flags]
        self._place([section for section in kept if section not in data], regions)
        if data:
            self._place(data, data_regions)

    def _place(self, sections: list[SectionId], regions: Sequence[range]) -> None:
        remaining = sorted(regions, key=lambda region: region.start)
        cursor = remaining[0].start
        for section_id in sections:
            section = self.resolver.section(section_id)
            alignment = section.alignment if section.data else 1
            while len(remaining) > 1 and round_up(cursor, alignment) + len(section.data) > remaining[0].stop:
                remaining.pop(0)
                cursor = remaining[0].start
            self.addresses[section_id] = round_up(cursor, alignment)
            cursor = self.addresses[section_id] + len(section.data)
        if cursor > remaining[0].stop:
            available = sum(map(len, regions))
            needed = available + cursor - remaining[0].stop
            error = OutOfSpaceError(
                f"the sections need {needed:,} bytes and their regions hold {available:,}; give them more room"
            )
            error.needed = needed
            error.available = available
            raise error

    def _value(self, definition: Definition) -> int:
        index, symbol = definition
        return symbol.value + (0 if symbol.section == ABSOLUTE else self.addresses[index, symbol.section])

    def _placed_symbols(self) -> list[Definition]:
        return [
            (index, symbol)
            for index, symbol in self.resolver.named_symbols
            if (index, symbol.section) in self.addresses
        ]

    def image(self) -> Image:
        """It has one segment for each region in use, with zeros in the gaps that alignment left."""
        pieces = sorted(
            (address, self.resolver.relocated(section_id, self.addresses))
            for section_id, address in self.addresses.items()
        )
        segments = []
        for region in self.regions:
            if inside := [(address, data) for address, data in pieces if address in region and data]:
                joined = bytearray()
                for address, data in inside:
                    joined += bytes(address - inside[0][0] - len(joined)) + data
                segments.append(LinkedSegment(inside[0][0], bytes(joined)))
        symbols = {
            definition[1].name: (self._value(definition), definition[1].size) for definition in self._placed_symbols()
        }
        return Image(self._value(self.resolver.definitions[self.entry]), tuple(segments), symbols)

    def constants(self) -> dict[str, int]:
        """The global symbols that lie in no section."""
        everything = self.resolver.definitions | self.resolver.externals
        return {name: symbol.value for name, (_, symbol) in everything.items() if symbol.section == ABSOLUTE}

    def map_text(self) -> str:
        lines = [f"entry {self.entry}"]
        symbols = self._placed_symbols()
        for section_id, address in sorted(self.addresses.items(), key=lambda item: item[1]):
            section = self.resolver.section(section_id)
            lines.append(f"{address:#x} {len(section.data):>7}  {section.name}  {self.objects[section_id[0]].name}")
            own = sorted(
                (symbol.value, symbol.name, symbol.binding)
                for index, symbol in symbols
                if (index, symbol.section) == section_id
            )
            lines += [f"{address + value:#x}            {name} ({binding})" for value, name, binding in own]
        lines += [f"constant {name} = {value:#x}" for name, value in self.constants().items()]
        lines += [
            f"discarded {section.name}  {obj.name}"
            for index, obj in enumerate(self.objects)
            for number, section in enumerate(obj.sections)
            if section.data and (index, number) not in self.addresses
        ]
        return "\n".join([*lines, ""])
