"""The names that a function's code refers to, including the code of the functions and classes inside it."""

import dis
import importlib.util
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TypeAlias

AttributePath: TypeAlias = tuple[str, ...]  # a variable and the attributes written after it: ("np", "linalg", "norm")

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


@dataclass
class References:
    globals: set[AttributePath] = field(default_factory=set)
    cells: set[AttributePath] = field(default_factory=set)
    imports: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)  # a module, and the names taken from it
    attributes: set[str] = field(default_factory=set)  # every attribute that it loads, of any object


def references(code: types.CodeType, package: str | None) -> References:
    found = References()
    for inner in _code_objects(code):
        instructions = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for index, instruction in enumerate(instructions):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                found.globals.add(_path(instructions, index))
            elif instruction.opname in ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"):
                found.cells.add(_path(instructions, index))
            elif instruction.opname in (*_ATTRIBUTE_LOADS, "IMPORT_FROM"):
                found.attributes.add(instruction.argval)
            elif instruction.opname == "IMPORT_NAME":
                level, taken = (step.argval for step in instructions[index - 2 : index])
                if package or not level:  # otherwise the import fails when it runs
                    module = importlib.util.resolve_name("." * level + instruction.argval, package)
                    found.imports.append((module, taken or ()))
    return found


def _path(instructions: list[dis.Instruction], start: int) -> AttributePath:
    following = (instructions[index] for index in range(start + 1, len(instructions)))
    loads = takewhile(lambda step: step.opname in _ATTRIBUTE_LOADS, following)
    return (instructions[start].argval, *(step.argval for step in loads))


def _code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_objects(constant)
