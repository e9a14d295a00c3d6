"""Which definition each symbol stands for, and which sections some symbols reach."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ipuflow.base.errors import Error
from ipuflow.elf.objects import ABSOLUTE, UNDEFINED, ObjectFile, Section, Symbol

SectionId: TypeAlias = tuple[int, int]  # object, section
Definition: TypeAlias = tuple[int, Symbol]  # object, symbol


class LinkError(Error):
    """Objects cannot be linked."""


class Resolver:
    def __init__(self, objects: Sequence[ObjectFile], externals: Mapping[str, int]) -> None:
        self.objects = objects
        self.definitions: dict[str, Definition] = {}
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

    def section(self, section: SectionId) -> Section:
        return self.objects[section[0]].sections[section[1]]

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
                pending += (self.resolve(index, self.objects[index].symbols[each]) for each in sorted(used))
        return sorted(kept)
