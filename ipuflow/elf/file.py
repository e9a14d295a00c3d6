"""Objects as ELF files: written here, and read through pyelftools."""

import io
import struct
from dataclasses import dataclass
from typing import Any

from ipuflow.arrays import round_up
from ipuflow.elf.objects import ABSOLUTE, UNDEFINED, Binding, ObjectFile, Relocation, Section, Symbol
from ipuflow.errors import Error

MACHINE = 248
_IPU21 = 0x21
_PROGBITS, _SYMTAB, _STRTAB, _RELA = 1, 2, 3, 4
_FLAGS = {"a": 2, "w": 1, "x": 4}
_BINDINGS: dict[Binding, int] = {"local": 0, "global": 1, "weak": 2}
_NOTYPE, _FUNC, _SECTION = 0, 2, 3
_HEADER = struct.Struct("<16sHHIIIIIHHHHHH")
_SECTION_HEADER = struct.Struct("<10I")
_SYMBOL = struct.Struct("<IIIBBH")
_RELOCATION = struct.Struct("<IIi")


class ElfError(Error):
    """A file is not a Colossus ELF object."""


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
        self.extend(text.encode() + b"\0")
        return offset


def write_object(obj: ObjectFile) -> bytes:
    strings = _Strings(b"\0")
    # ELF wants the local symbols first, after a null one.
    order = sorted(range(len(obj.symbols)), key=lambda index: obj.symbols[index].binding != "local")
    position = {index: place for place, index in enumerate(order, 1)}
    symbols = bytes(_SYMBOL.size) + b"".join(_pack_symbol(obj.symbols[index], strings) for index in order)
    first_global = 1 + sum(symbol.binding == "local" for symbol in obj.symbols)

    sections = [
        _FileSection(each.name, _PROGBITS, each.data, sum(_FLAGS[flag] for flag in each.flags), each.alignment)
        for each in obj.sections
    ]
    symtab, strtab = len(sections) + 1, len(sections) + 2
    sections.append(_FileSection(".symtab", _SYMTAB, symbols, 0, 4, strtab, first_global, _SYMBOL.size))
    sections.append(_FileSection(".strtab", _STRTAB, strings, alignment=1))
    for index, each in enumerate(obj.sections, 1):
        if each.relocations:
            data = b"".join(
                _RELOCATION.pack(entry.offset, position[entry.symbol] << 8 | entry.type, entry.addend)
                for entry in each.relocations
            )
            sections.append(_FileSection(f".rela{each.name}", _RELA, data, 0, 4, symtab, index, _RELOCATION.size))

    names = [strings.add(section.name) for section in sections]
    body, table = bytearray(), bytearray(_SECTION_HEADER.size)
    for name, section in zip(names, sections, strict=True):
        place = (_HEADER.size + len(body), len(section.data))
        links = (section.link, section.info, section.alignment, section.entry_size)
        table += _SECTION_HEADER.pack(name, section.type, section.flags, 0, *place, *links)
        body += section.data.ljust(round_up(len(section.data), 4), b"\0")
    identity = (b"\x7fELF\x01\x01\x01\xff", 1, MACHINE, 1)
    layout = (_HEADER.size + len(body), _IPU21, _HEADER.size, 0, 0, _SECTION_HEADER.size, len(sections) + 1)
    return _HEADER.pack(*identity, 0, 0, *layout, strtab) + body + table


def _pack_symbol(symbol: Symbol, strings: _Strings) -> bytes:
    kind = _SECTION if not symbol.name else _FUNC if symbol.is_function else _NOTYPE
    section = 0xFFF1 if symbol.section == ABSOLUTE else symbol.section + 1
    info = _BINDINGS[symbol.binding] << 4 | kind
    return _SYMBOL.pack(strings.add(symbol.name), symbol.value & 0xFFFFFFFF, symbol.size, info, 0, section)


def read_object(data: bytes, name: str) -> ObjectFile:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    if data[:6] != b"\x7fELF\x01\x01" or data[16:20] != struct.pack("<HH", 1, MACHINE):
        raise ElfError(f"{name}: this is not a relocatable Colossus ELF object")
    try:
        return _read(ELFFile(io.BytesIO(data)), name)
    except (ELFError, LookupError) as error:
        raise ElfError(f"{name}: the ELF file is damaged ({error}); assemble it again") from error


def _read(file: Any, name: str) -> ObjectFile:
    everything = list(file.iter_sections())
    loaded = [index for index, section in enumerate(everything) if section["sh_flags"] & _FLAGS["a"]]
    numbers: dict[int | str, int] = {index: number for number, index in enumerate(loaded)}
    numbers["SHN_ABS"] = ABSOLUTE
    bindings = {f"STB_{binding.upper()}": binding for binding in _BINDINGS}
    symbols = [
        Symbol(
            entry.name,
            numbers.get(entry["st_shndx"], UNDEFINED),
            entry["st_value"],
            entry["st_size"],
            bindings[entry["st_info"]["bind"]],
            entry["st_info"]["type"] == "STT_FUNC",
        )
        for table in file.iter_sections("SHT_SYMTAB")
        for entry in table.iter_symbols()
    ]
    relocations = {
        table["sh_info"]: tuple(
            Relocation(entry["r_offset"], entry["r_info_type"], entry["r_info_sym"] - 1, entry["r_addend"])
            for entry in table.iter_relocations()
        )
        for table in file.iter_sections("SHT_RELA")
    }
    sections = [
        Section(
            everything[index].name,
            everything[index].data(),
            max(1, everything[index]["sh_addralign"]),
            "".join(flag for flag, bit in _FLAGS.items() if everything[index]["sh_flags"] & bit),
            relocations.get(index, ()),
        )
        for index in loaded
    ]
    return ObjectFile(name, tuple(sections), tuple(symbols[1:]))
