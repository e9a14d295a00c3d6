"""The numbers and layouts of little-endian ELF32."""

import struct

from ipuflow.elf.objects import Binding

MAGIC = b"\x7fELF\x01\x01"
MACHINE = 248
IPU21 = 0x21
RELOCATABLE = 1
EXECUTABLE = 2
PROGBITS = 1
SYMTAB = 2
STRTAB = 3
RELA = 4
FLAGS = {"a": 2, "w": 1, "x": 4}
BINDINGS: dict[Binding, int] = {"local": 0, "global": 1, "weak": 2}
UNTYPED = 0
FUNCTION = 2
OF_SECTION = 3
LOAD = 1

HEADER = struct.Struct("<16sHHIIIIIHHHHHH")
SEGMENT = struct.Struct("<8I")
SECTION = struct.Struct("<10I")
SYMBOL = struct.Struct("<IIIBBH")
RELOCATION = struct.Struct("<IIi")


def kind_of(data: bytes | memoryview) -> int | None:
    """RELOCATABLE or EXECUTABLE, if this is a Colossus ELF file."""
    if len(data) < HEADER.size or data[: len(MAGIC)] != MAGIC:
        return None
    _, kind, machine, *_ = HEADER.unpack_from(data)
    return kind if machine == MACHINE else None
