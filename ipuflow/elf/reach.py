"""Which definition each symbol stands for, and which sections some symbols reach."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from ipuflow.base.errors import Error
from ipuflow.elf.objects import ABSOLUTE, UNDEFINED, ObjectFile, Section, Symbol

SectionId: TypeAlias = tuple[int, int]  # object, section
Definition: TypeAlias = tuple[int, Symbol]  # object, symbol


class LinkError(Error):
    """Objects cannot be linked."""


def _precedence(symbol: Symbol) -> tuple[int, int]:
    """A global definition beats a common symbol, the larger of two of those wins, and either beats a weak one."""
    if symbol.is_common:
        return 1, symbol.size
    return (2, 0) if symbol.binding == "global" else (0, 0)


class Resolver:
    def __init__(self, objects: Sequence[ObjectFile], externals: Mapping[str, int]) -> None:
        self.objects = objects
        self.definitions: dict[str, Definition] = {}
        self._realigned: dict[SectionId, Section] = {}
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
        kept: set[SectionId] = set()
        pending = [self.definitions[name] for name in roots]
        while pending:
            index, symbol = pending.pop()
            if symbol.section != ABSOLUTE and (index, symbol.section) not in kept:
                kept.add((index, symbol.section))
                used = {entry.symbol for entry in self.section((index, symbol.section)).relocations if entry.type}
                pending += (self.resolve(index, self.objects[index].symbols[number]) for number in sorted(used))
        return sorted(kept)
