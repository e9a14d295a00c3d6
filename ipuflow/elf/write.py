"""Objects and linked images as ELF files."""

from collections.abc import Sequence
from dataclasses import dataclass

from ipuflow.base.arrays import round_up
from ipuflow.elf import structures as elf
from ipuflow.elf.link import Image
from ipuflow.elf.objects import ABSOLUTE, ObjectFile, Section, Symbol


@dataclass
class _FileSection:
    name: str
    type: int
    data: bytes | bytearray
    flags: int = 0
    alignment: int = 4
    link: int = 0
    info: int = 0
    entry_size: int = 0


class _Strings(bytearray):
    def add(self, text: str) -> int:
        offset = len(self)
        self.extend(text.encode(errors="replace") + b"\0")
        return offset


def write_object(obj: ObjectFile) -> bytes:
    return _write(obj, elf.RELOCATABLE, 0, ())


def write_executable(image: Image) -> bytes:
    """With a section and a loadable segment for each of the image's segments."""
    addresses = [segment.address for segment in image.segments]
    sections = tuple(Section(f".text.{index}", segment.data, 1, "awx") for index, segment in enumerate(image.segments))
    symbols = tuple(
        Symbol(
            name,
            max((index for index, start in enumerate(addresses) if start <= address), default=ABSOLUTE),
            address,
            size,
        )
        for name, (address, size) in image.symbols.items()
    )
    return _write(ObjectFile("", sections, symbols), elf.EXECUTABLE, image.entry, addresses)


def _write(obj: ObjectFile, kind: int, entry: int, addresses: Sequence[int]) -> bytes:
    strings = _Strings(b"\0")
    # ELF wants the local symbols first, after a null one.
    order = sorted(range(len(obj.symbols)), key=lambda index: obj.symbols[index].binding != "local")
    position = {index: place for place, index in enumerate(order, 1)}
    symbols = bytes(elf.SYMBOL.size) + b"".join(_pack_symbol(obj.symbols[index], strings) for index in order)
    first_global = 1 + sum(symbol.binding == "local" for symbol in obj.symbols)

    sections = [
        _FileSection(
            section.name, elf.PROGBITS, section.data, sum(elf.FLAGS[flag] for flag in section.flags), section.alignment
        )
        for section in obj.sections
    ]
    symtab = len(sections) + 1
    strtab = len(sections) + 2
    sections.append(_FileSection(".symtab", elf.SYMTAB, symbols, 0, 4, strtab, first_global, elf.SYMBOL.size))
    sections.append(_FileSection(".strtab", elf.STRTAB, strings, alignment=1))
    for index, own in enumerate(obj.sections, 1):
        if own.relocations:
            data = b"".join(
                elf.RELOCATION.pack(fixup.offset, position[fixup.symbol] << 8 | fixup.type, fixup.addend)
                for fixup in own.relocations
            )
            sections.append(_FileSection(f".rela{own.name}", elf.RELA, data, 0, 4, symtab, index, elf.RELOCATION.size))

    names = [strings.add(section.name) for section in sections]
    start = elf.HEADER.size + elf.SEGMENT.size * len(addresses)
    segments = bytearray()
    body = bytearray()
    table = bytearray(elf.SECTION.size)
    for index, (name, section) in enumerate(zip(names, sections, strict=True)):
        address = addresses[index] if index < len(addresses) else 0
        offset = start + len(body)
        size = len(section.data)
        links = (section.link, section.info, section.alignment, section.entry_size)
        table += elf.SECTION.pack(name, section.type, section.flags, address, offset, size, *links)
        if address:
            segments += elf.SEGMENT.pack(elf.LOAD, offset, address, address, size, size, 7, 1)
        body += section.data.ljust(round_up(size, 4), b"\0")
    segment_table = elf.HEADER.size if addresses else 0
    places = (entry, segment_table, start + len(body), elf.IPU21, elf.HEADER.size)
    counts = (elf.SEGMENT.size, len(addresses), elf.SECTION.size, len(sections) + 1, strtab)
    return elf.HEADER.pack(elf.MAGIC + b"\x01\xff", kind, elf.MACHINE, 1, *places, *counts) + segments + body + table


def _pack_symbol(symbol: Symbol, strings: _Strings) -> bytes:
    kind = elf.OF_SECTION if not symbol.name else elf.FUNCTION if symbol.is_function else elf.UNTYPED
    section = 0xFFF1 if symbol.section == ABSOLUTE else symbol.section + 1
    info = elf.BINDINGS[symbol.binding] << 4 | kind
    return elf.SYMBOL.pack(strings.add(symbol.name), symbol.value & 0xFFFFFFFF, symbol.size, info, 0, section)
