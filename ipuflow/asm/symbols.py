"""The names that one source file defines and uses."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from ipuflow.asm import expressions
from ipuflow.asm.expressions import Address, Expression
from ipuflow.asm.source import SourceMistakeError
from ipuflow.elf.objects import ABSOLUTE, UNDEFINED, Binding, Symbol


@dataclass
class Attributes:
    binding: Binding = "local"
    is_function: bool = False
    size: Expression = 0


class SymbolTable:
    def __init__(self, here: Callable[[], Address]) -> None:
        self.here = here
        self.labels: dict[str, Address] = {}
        self.values: dict[str, Expression] = {}  # from .set, which may be repeated
        self.attributes: defaultdict[str, Attributes] = defaultdict(Attributes)
        self.numbered: Counter[str] = Counter()  # how often each of the labels 1:, 2: ... has been passed
        self.resolving: set[str] = set()

    def is_defined(self, name: str) -> bool:
        return name in self.labels or name in self.values

    def define_label(self, name: str) -> None:
        if name.isdigit():
            self.numbered[name] += 1
            name = f".L{name}:{self.numbered[name]}"
        if self.is_defined(name):
            raise SourceMistakeError(f'"{name}" is already defined', name)
        self.labels[name] = self.here()

    def define_value(self, name: str, value: Expression) -> None:
        if name in self.labels:
            raise SourceMistakeError(f'"{name}" is already a label', name)
        self.values[name] = value

    def look_up(self, name: str) -> Expression:
        """What `name` means at this point of the source."""
        if name == ".":
            name = f".L.:{len(self.labels)}"
            self.labels[name] = self.here()
        elif name[0].isdigit():
            label = name[:-1]
            latest = self.numbered[label]
            name = f".L{label}:{latest + 1 if name.endswith('f') else latest}"
        return value if isinstance(value := self.values.get(name), int) else name

    def locate(self, name: str) -> Address:
        if name not in self.values:
            return self.labels.get(name, Address(name, 0))
        if name in self.resolving or len(self.resolving) > 3:
            raise SourceMistakeError(f'"{name}" is defined by itself, or through more than 4 names not yet known')
        self.resolving.add(name)
        address = self.evaluate(self.values[name])
        self.resolving.remove(name)
        return address or Address(name, 0)

    def evaluate(self, expression: Expression) -> Address | None:
        return expressions.evaluate(expression, self.locate)

    def evaluate_for_linker(self, expression: Expression) -> Address | None:
        """A weak label stays a name, since another object may define it."""

        def locate(name: str) -> Address:
            return Address(name, 0) if self.attributes[name].binding == "weak" else self.locate(name)

        return expressions.evaluate(expression, locate) or self.evaluate(expression)

    def exported(self, anchors: set[int | str]) -> dict[int | str, Symbol]:
        """The object's symbols, by name, with one for each section or outside name in `anchors`."""
        symbols: dict[int | str, Symbol] = {
            anchor: Symbol("", anchor, binding="local") for anchor in sorted(a for a in anchors if isinstance(a, int))
        }
        constants = {name for name in self.values if self.attributes[name].binding != "local"}
        for name in sorted({*self.labels, *constants, *(a for a in anchors if isinstance(a, str))}):
            (anchor, offset) = self.locate(name)
            marks = self.attributes[name]
            if isinstance(anchor, str):
                symbols[name] = Symbol(name, UNDEFINED, binding="weak" if marks.binding == "weak" else "global")
            elif marks.binding != "local" or not name.startswith(".L"):
                section = ABSOLUTE if anchor is None else anchor
                extent = self.evaluate(marks.size)  # a size is only for tools, so one that is unknown is no error
                size = extent.offset & 0xFFFFFFFF if extent and extent.anchor is None else 0
                symbols[name] = Symbol(name, section, offset, size, marks.binding, marks.is_function)
        return symbols
