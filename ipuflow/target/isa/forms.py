"""Instruction forms, read from instructions.txt, and the packing of operands into words."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, TypeAlias

Mode: TypeAlias = Literal["worker", "supervisor"]

BUNDLED = 1 << 31
REGISTER_SPAN = {"m": 1, "a": 1, "m2": 2, "a2": 2, "a4": 4}


@dataclass(frozen=True)
class Operand:
    name: str
    kind: str
    slices: tuple[tuple[int, int], ...]  # (lowest bit in the word, length), low part of the value first
    shift: int = 0  # low bits of the value that are not stored
    reads: bool = True
    writes: bool = False
    suffix: str = ""
    optional: bool = False
    relocation: str = ""

    @property
    def is_register(self) -> bool:
        return self.kind in REGISTER_SPAN

    @cached_property
    def width(self) -> int:
        return sum(length for _, length in self.slices)

    @cached_property
    def values(self) -> range:
        """All that the field can hold."""
        if self.kind == "s":
            return range(-(1 << self.width - 1), 1 << self.width - 1)
        return range(0, 1 << self.width + self.shift, REGISTER_SPAN.get(self.kind, 1 << self.shift))

    def pack(self, value: int) -> int:
        word, taken = 0, self.shift
        for low, length in self.slices:
            word |= (value >> taken & (1 << length) - 1) << low
            taken += length
        return word

    def unpack(self, word: int) -> int:
        """The operand's value in a word. Free of branches on `word`, so that the simulator can trace it."""
        value, filled = 0, self.shift
        for low, length in self.slices:
            value |= (word >> low & (1 << length) - 1) << filled
            filled += length
        sign = 1 << filled - 1
        return (value ^ sign) - sign if self.kind == "s" else value


@dataclass(frozen=True, eq=False)
class Form:
    mnemonic: str
    match: int
    issue: frozenset[str]
    operands: tuple[Operand, ...]

    @property
    def is_aux(self) -> bool:
        return "aux" in self.issue

    @property
    def can_bundle(self) -> bool:
        return self.runs_in("worker") and "solo" not in self.issue

    @property
    def can_repeat(self) -> bool:
        return not self.issue & {"control", "system"}

    @property
    def slots(self) -> int:
        return next((int(word[1:]) for word in self.issue if word.startswith("x")), 1)

    @cached_property
    def mask(self) -> int:
        """The bits that identify the form. A pair or quad must be aligned, so its low bits count too."""
        free = 0 if "solo" in self.issue else BUNDLED
        for operand in self.operands:
            free |= operand.pack(-REGISTER_SPAN.get(operand.kind, 1))
        return ~free & 0xFFFFFFFF

    def runs_in(self, mode: Mode) -> bool:
        return "any" in self.issue or ("super" in self.issue) == (mode == "supervisor")

    def encode(self, *values: int) -> int:
        """The word for operands that are known to fit. It can be traced, like `Operand.unpack`."""
        word = self.match
        for operand, value in zip(self.operands, values, strict=True):
            word |= operand.pack(value)
        return word

    def decode(self, word: int) -> dict[str, int]:
        return {operand.name: operand.unpack(word) for operand in self.operands}


_OPERAND = re.compile(
    r"(?P<use>[=&]?)(?P<name>\w+):(?P<kind>\w+)\[(?P<bits>[\d:,]+)\]"
    r"(?P<suffix>[^?~]*)(?P<optional>\??)(?:~(?P<relocation>\w+))?"
)


def _parse_operand(text: str) -> Operand:
    found = _OPERAND.fullmatch(text)
    assert found, text
    ranges = [map(int, bits.split(":")) for bits in found["bits"].split(",")]
    return Operand(
        name=found["name"],
        kind=found["kind"],
        slices=tuple((low, high - low + 1) for high, low in ranges),
        shift=20 if found["kind"] == "hi" else 0,
        reads=found["use"] != "=",
        writes=bool(found["use"]),
        suffix=found["suffix"],
        optional=bool(found["optional"]),
        relocation=found["relocation"] or "",
    )


@cache
def all_forms() -> tuple[Form, ...]:
    lines = Path(__file__).with_name("instructions.txt").read_text().splitlines()
    rows = [line.split() for line in lines if line and not line.startswith("#")]
    return tuple(
        Form(mnemonic, int(word, 16), frozenset(issue.split(",")), tuple(map(_parse_operand, operands)))
        for mnemonic, word, issue, *operands in rows
    )


@cache
def forms_by_mnemonic() -> dict[str, list[Form]]:
    table = defaultdict(list)
    for form in all_forms():
        table[form.mnemonic].append(form)
    return dict(table)


@cache
def form(mnemonic: str, kinds: str | None = None) -> Form:
    """The first form of a mnemonic, or the one with the given operand kinds, such as "m m s"."""
    return next(
        candidate
        for candidate in forms_by_mnemonic()[mnemonic]
        if kinds is None or kinds.split() == [operand.kind for operand in candidate.operands]
    )


def form_of(word: int) -> Form | None:
    """The form that a word is an instance of. No two forms overlap."""
    return next((form for form in all_forms() if word & form.mask == form.match), None)
