"""Which definition each symbol stands for, which sections some symbols reach, and their relocated bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

from ipuflow.base.errors import Error
from ipuflow.elf.objects import ABSOLUTE, UNDEFINED, ObjectFile, Relocation, Section, Symbol
from ipuflow.elf.relocations import NONE, RelocationError, relocate

SectionId: TypeAlias = tuple[int, int]  # object, section
Definition: TypeAlias = tuple[int, Symbol]  # object, symbol


class LinkError(Error):
    """Objects cannot be linked."""


class _Reference(NamedTuple):
    """A relocation whose symbol has been resolved."""

    offset: int
    type: int
    section: SectionId | None  # of the symbol, unless that is absolute
    addend: int  # with the symbol's value


def _precedence(symbol: Symbol) -> tuple[int, int]:
    """A global definition beats a common symbol, the larger of two of those wins, and either beats a weak one."""
    if symbol.is_common:
        return 1, symbol.size
    return (2, 0) if symbol.binding == "global" else (0, 0)


class Resolver:
    """One may serve many linkages of the same objects, and remembers what they have in common."""

    def __init__(self, objects: Sequence[ObjectFile], externals: Mapping[str, int]) -> None:
        self.objects = objects
        self.definitions: dict[str, Definition] = {}
        self._realigned: dict[SectionId, Section] = {}
        self._references: dict[SectionId, list[_Reference]] = {}
        self._reached: dict[SectionId, list[SectionId]] = {}
        self._relocated: dict[tuple[SectionId, tuple[int, ...]], bytes] = {}
        has_commons = False
        for index, obj in enumerate(objects):
            for symbol in obj.symbols:
                if symbol.binding != "local" and symbol.section != UNDEFINED:
                    self._define(index, symbol)
                    has_commons |= symbol.is_common
        if has_commons:
            self._align_commons()
        self.externals = {name: (0, Symbol(name, ABSOLUTE, value)) for name, value in externals.items()}
        self.definitions = self.externals | self.definitions

    def _define(self, index: int, symbol: Symbol) -> None:
        rival = self.definitions.get(symbol.name)
        if rival is None or _precedence(symbol) > _precedence(rival[1]):
            self.definitions[symbol.name] = index, symbol
        elif symbol.binding == "global":
            first = self.objects[rival[0]].name
            second = self.objects[index].name
            raise LinkError(f'"{symbol.name}" is defined in both {first} and {second}; rename one of them')

    def _align_commons(self) -> None:
        """The common symbol that won takes the strictest alignment that any object asked for."""
        for obj in self.objects:
            for symbol in obj.symbols:
                if symbol.is_common and self.definitions[symbol.name][1].is_common:
                    index, winner = self.definitions[symbol.name]
                    section = self.section((index, winner.section))
                    alignment = max(section.alignment, obj.sections[symbol.section].alignment)
                    self._realigned[index, winner.section] = replace(section, alignment=alignment)

    def section(self, section: SectionId) -> Section:
        return self._realigned.get(section) or self.objects[section[0]].sections[section[1]]

    def resolve(self, index: int, symbol: Symbol) -> Definition:
        if symbol.binding == "local" and symbol.section != UNDEFINED:
            return index, symbol
        if symbol.name in self.definitions:
            return self.definitions[symbol.name]
        if symbol.binding == "weak":
            return index, Symbol(symbol.name, ABSOLUTE)
        raise LinkError(f'{self.objects[index].name} uses "{symbol.name}", which no object defines; add one that does')

    def reachable(self, roots: list[str]) -> list[SectionId]:
        for name in roots:
            if name not in self.definitions:
                raise LinkError(f'no object defines "{name}"; is its .globl directive missing?')
        pending = [(index, symbol.section) for index, symbol in map(self.definitions.__getitem__, roots)]
        kept: set[SectionId] = set()
        while pending:
            section = pending.pop()
            if section[1] != ABSOLUTE and section not in kept:
                kept.add(section)
                pending += self._reached_from(section)
        return sorted(kept)

    def _reached_from(self, section: SectionId) -> list[SectionId]:
        if section not in self._reached:
            entries = [entry for entry in self.section(section).relocations if entry.type != NONE]
            self._references[section] = [self._reference(section[0], entry) for entry in entries]
            # A definition is kept even if an external takes its place.
            symbols = self.objects[section[0]].symbols
            definitions = (self.resolve(section[0], symbols[entry.symbol]) for entry in entries)
            targets = ((index, symbol.section) for index, symbol in definitions if symbol.section != ABSOLUTE)
            self._reached[section] = list(dict.fromkeys(targets))
        return self._reached[section]

    def _reference(self, index: int, entry: Relocation) -> _Reference:
        symbol = self.objects[index].symbols[entry.symbol]
        external = self.externals.get(symbol.name) if symbol.section == UNDEFINED else None
        owner, definition = external or self.resolve(index, symbol)
        section = None if definition.section == ABSOLUTE else (owner, definition.section)
        return _Reference(entry.offset, entry.type, section, definition.value + entry.addend)

    def relocated(self, section: SectionId, addresses: Mapping[SectionId, int]) -> bytes:
        """A section's bytes, given the addresses of the sections that it reaches."""
        key = section, tuple(map(addresses.__getitem__, self._reached_from(section)))
        if key not in self._relocated:
            data = bytearray(self.section(section).data)
            for offset, kind, target, addend in self._references[section]:
                try:
                    relocate(data, offset, kind, addend + (addresses[target] if target else 0))
                except RelocationError as error:
                    place = f"{self.objects[section[0]].name}: {self.section(section).name}+{offset:#x}"
                    raise LinkError(f"{place}: {error}") from None
            self._relocated[key] = bytes(data)
        return self._relocated[key]

    @cached_property
    def named_symbols(self) -> list[Definition]:
        """Local ones first, so that a global one of the same name wins. A weak one that lost is left out."""
        named = [(index, symbol) for index, obj in enumerate(self.objects) for symbol in obj.symbols if symbol.name]
        local = [(index, symbol) for index, symbol in named if symbol.binding == "local"]
        return local + [
            (index, symbol)
            for index, symbol in named
            if symbol.binding != "local" and symbol.section != UNDEFINED and self.definitions[symbol.name][1] is symbol
        ]
