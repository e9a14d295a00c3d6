"""Reading ELF files. Objects go through pyelftools; an image has 1,472 executables, so those are read directly."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ipuflow.base.errors import Error
from ipuflow.elf import structures as elf
from ipuflow.elf.objects import ABSOLUTE, UNDEFINED, ObjectFile, Relocation, Section, Symbol
from ipuflow.target import memory

MAX_BYTES = 64 << 20  # of a file, and of all its sections together
MAX_SECTIONS = 20_000

_NAMED = ("STT_FUNC", "STT_OBJECT", "STT_NOTYPE")


class ElfError(Error):
    """A file is not Colossus ELF, or is damaged."""


@contextmanager
def _opened(data: bytes, name: str) -> Iterator[tuple[list[Any], list[Any], list[Any]]]:
    """The sections, the symbols and the tables of relocations."""
    from elftools.elf.elffile import ELFFile

    if elf.kind_of(data) is None or len(data) > MAX_BYTES:
        raise ElfError(f"{name}: this is not a Colossus ELF file of at most {MAX_BYTES >> 20} MiB")
    try:
        file = ELFFile(io.BytesIO(data))
        _check(file.num_sections() <= MAX_SECTIONS, f"it has over {MAX_SECTIONS:,} sections")
        # Sizes are checked before pyelftools builds anything from them.
        headers = [file._get_section_header(index) for index in range(file.num_sections())]
        for header in headers:
            is_stored = header["sh_type"] not in ("SHT_NOBITS", "SHT_NULL")
            _check(header["sh_offset"] + header["sh_size"] <= len(data) or not is_stored, "a section leaves the file")
        _check(sum(header["sh_size"] for header in headers) <= MAX_BYTES, "its sections are too large")
        sections: list[Any] = list(file.iter_sections())
        tables = [section for section in sections if section["sh_type"] == "SHT_SYMTAB"]
        _check(
            len(tables) <= 1 and all(table["sh_entsize"] == elf.SYMBOL.size for table in tables),
            "its symbols are malformed",
        )
        _check(all(section["sh_type"] != "SHT_REL" for section in sections), "it has relocations without addends")
        symbols = [symbol for table in tables for symbol in table.iter_symbols()]
        yield sections, symbols, [section for section in sections if section["sh_type"] == "SHT_RELA"]
    except Exception as error:  # pyelftools lets all kinds through
        raise ElfError(f"{name}: the ELF file is damaged ({error}); build it again") from None


def _check(holds: object, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


def read_object(data: bytes, name: str) -> ObjectFile:
    if elf.kind_of(data) == elf.EXECUTABLE:
        raise ElfError(f"{name}: this is a linked executable, where a relocatable object is needed")
    with _opened(data, name) as (everything, entries, tables):
        loaded = [index for index, section in enumerate(everything) if section["sh_flags"] & elf.FLAGS["a"]]
        relocations = {
            table["sh_info"]: _relocations(table, len(entries)) for table in tables if table["sh_info"] in loaded
        }
        sections = [_section(data, everything[index], relocations.get(index, ())) for index in loaded]
        numbers: dict[int | str, int] = {index: number for number, index in enumerate(loaded)} | {"SHN_ABS": ABSOLUTE}
        bindings = {f"STB_{binding.upper()}": binding for binding in elf.BINDINGS}
        symbols = []
        for entry in entries:
            kind = entry["st_info"]["type"]
            size = entry["st_size"]
            if entry["st_shndx"] == "SHN_COMMON":
                _check(
                    size <= memory.SIZE and sum(len(section.data) for section in sections) <= MAX_BYTES,
                    "a symbol is too large",
                )
                sections.append(Section(f".bss.{entry.name}", bytes(size), _alignment(entry["st_value"]), "aw"))
                symbols.append(Symbol(entry.name, len(sections) - 1, 0, size, "weak", is_common=True))
            else:
                section = numbers.get(entry["st_shndx"], UNDEFINED)
                symbol_name = entry.name if kind in _NAMED else ""
                binding = bindings[entry["st_info"]["bind"]]
                symbols.append(Symbol(symbol_name, section, entry["st_value"], size, binding, kind == "STT_FUNC"))
        # Relocations may name the null symbol, which stands for zero.
        return ObjectFile(name, tuple(sections), (Symbol("", ABSOLUTE, binding="local"), *symbols[1:]))


def _alignment(value: int) -> int:
    _check(value <= memory.PAIR and value & value - 1 == 0, f"{value} is not an alignment")
    return max(1, value)


def _relocations(table: Any, symbols: int) -> tuple[Relocation, ...]:
    entries = [
        Relocation(entry["r_offset"], entry["r_info_type"], entry["r_info_sym"], entry["r_addend"])
        for entry in table.iter_relocations()
    ]
    _check(all(entry.symbol < max(1, symbols) for entry in entries), "a relocation names no symbol")
    return tuple(entries)


def _section(data: bytes, header: Any, relocations: tuple[Relocation, ...]) -> Section:
    start = header["sh_offset"]
    size = header["sh_size"]
    _check(size <= memory.SIZE, f"section {header.name} is larger than a tile's memory")
    content = data[start : start + size] if header["sh_type"] != "SHT_NOBITS" else bytes(size)
    flags = "".join(flag for flag, bit in elf.FLAGS.items() if header["sh_flags"] & bit)
    return Section(header.name, content, _alignment(header["sh_addralign"]), flags, relocations)


def summarise(data: bytes, name: str) -> dict[str, Any]:
    with _opened(data, name) as (sections, symbols, tables):
        named = [symbol for symbol in symbols if symbol.name and symbol["st_info"]["type"] in _NAMED]
        return {
            "architecture": "Colossus",
            "sections": [section.name for section in sections[1:]],
            "defined_symbols": sorted(symbol.name for symbol in named if isinstance(symbol["st_shndx"], int)),
            "undefined_symbols": sorted(symbol.name for symbol in named if symbol["st_shndx"] == "SHN_UNDEF"),
            "relocation_types": sorted(
                {entry["r_info_type"] for table in tables for entry in table.iter_relocations()}
            ),
        }


def loadable_image(data: bytes, name: str) -> tuple[int, bytes]:
    """An executable's entry, and its memory from the load base to the end of its last segment that has file bytes."""
    if elf.kind_of(data) is None:
        raise ElfError(f"{name} is not a Colossus ELF file")
    _, _, _, _, entry, table, _, _, _, size, count, *_ = elf.HEADER.unpack_from(data)
    if size != elf.SEGMENT.size or table + size * count > len(data) or count > 1024:
        raise ElfError(f"{name} has no sound table of segments; is it linked?")
    image = bytearray()
    room = memory.SIZE
    for kind, offset, address, _, stored, length, *_ in elf.SEGMENT.iter_unpack(data[table : table + size * count]):
        if kind == elf.LOAD and stored:
            if offset + stored > len(data) or stored > length or not memory.BASE <= address <= memory.END - length:
                raise ElfError(f"{name} has a segment at {address:#x} that leaves the file or the tile's memory")
            if (room := room - stored) < 0:
                raise ElfError(f"{name} has segments that overlap")
            skipped = max(0, memory.LOAD_BASE - address)  # which is the bootloader's
            content = memoryview(data)[offset + min(skipped, stored) : offset + stored]
            start = address + skipped - memory.LOAD_BASE
            image += bytes(max(0, address + length - memory.LOAD_BASE - len(image)))
            image[start : start + len(content)] = content
    if not image:
        raise ElfError(f"{name} has nothing to load from {memory.LOAD_BASE:#x} up")
    return entry, bytes(image)
