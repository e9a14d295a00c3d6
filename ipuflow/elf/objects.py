"""A relocatable object, as the assembler and the code generator make it and the linker takes it."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Binding: TypeAlias = Literal["local", "global", "weak"]

# Stand-ins for a symbol's section index.
UNDEFINED = -1
ABSOLUTE = -2


@dataclass(frozen=True)
class Relocation:
    offset: int
    type: int
    symbol: int  # index into the object's symbols
    addend: int = 0


@dataclass(frozen=True)
class Section:
    name: str
    data: bytes
    alignment: int = 4
    flags: str = "ax"  # a: allocated, w: writable, x: executable
    relocations: tuple[Relocation, ...] = ()


@dataclass(frozen=True)
class Symbol:
    name: str  # empty for the symbol that stands for a section
    section: int = UNDEFINED
    value: int = 0
    size: int = 0
    binding: Binding = "global"
    is_function: bool = False
    is_common: bool = False  # room that several objects may ask for. It is weak, and has a section to itself


@dataclass(frozen=True)
class ObjectFile:
    name: str
    sections: tuple[Section, ...]
    symbols: tuple[Symbol, ...]

    def __repr__(self) -> str:
        sections = ", ".join(f"{section.name} {len(section.data):,} bytes" for section in self.sections if section.data)
        needs = ", ".join(symbol.name for symbol in self.symbols if symbol.section == UNDEFINED)
        return f"<{self.name}: {sections}; needs {needs or 'nothing'}>"
