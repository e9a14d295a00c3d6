"""A section while it is being assembled: its bytes, and what must be filled in or checked at the end."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ipuflow.asm.expressions import Expression
from ipuflow.asm.instructions import Instruction
from ipuflow.asm.source import Line, SourceMistakeError
from ipuflow.target import memory
from ipuflow.target.isa.forms import BUNDLED, form

_NOP = form("setzi", "m u").encode(14, 0).to_bytes(4, "little")


class Fixup(NamedTuple):
    offset: int
    relocation: str
    target: Expression
    line: Line


@dataclass
class SectionDraft:
    name: str
    flags: str
    alignment: int = 4
    data: bytearray = field(default_factory=bytearray)
    fixups: list[Fixup] = field(default_factory=list)
    issued: dict[int, tuple[list[Instruction], Line]] = field(default_factory=dict)  # by offset

    def append(self, data: bytes, times: int = 1) -> None:
        if not 0 <= len(data) * times <= memory.SIZE - len(self.data):
            raise SourceMistakeError(f"section {self.name} must hold from 0 to {memory.SIZE:,} bytes, a tile's memory")
        self.data += data * times

    def align(self, alignment: int) -> None:
        if not 0 < alignment <= memory.PAIR or alignment & alignment - 1:
            raise SourceMistakeError(f"an alignment is a power of two up to {memory.PAIR}, not {alignment}")
        self.alignment = max(self.alignment, alignment)
        gap = -len(self.data) % alignment
        self.append(bytes(gap % 4) + (_NOP if "x" in self.flags else bytes(4)) * (gap // 4))

    def issue(self, halves: list[Instruction], line: Line) -> None:
        """Append one instruction, or the two of a bundle."""
        if len(self.data) % 4:
            raise SourceMistakeError("an instruction must start on a 4-byte boundary; put .align 4 before it")
        self.issued[len(self.data)] = halves, line
        for half in halves:
            if half.fixup:
                self.fixups.append(Fixup(len(self.data), *half.fixup, line))
            word = half.word | BUNDLED if len(halves) == 2 else half.word
            self.append(word.to_bytes(4, "little"))

    def check_placement(self) -> None:
        """The rules that depend on where instructions lie. Fixups must have been applied."""
        for offset, (halves, line) in self.issued.items():
            first = halves[0].form
            if first.mnemonic == "sendpicp":
                self._require_aligned(offset, "sendpicp", line)
            elif first.mnemonic == "rpt":
                body = offset + 4 * len(halves)
                self._require_aligned(body, "the body of a rpt", line)
                bundles = first.decode(int.from_bytes(self.data[offset : offset + 4], "little"))["length"] + 1
                for at in range(body, body + 8 * bundles, 8):
                    self._require_repeatable(*self.issued.get(at, ([], line)))

    def _require_aligned(self, offset: int, what: str, line: Line) -> None:
        if offset % 8:
            raise line.error(f"{what} must start on an 8-byte boundary; add or remove a nop before it")
        if self.alignment < 8:
            raise line.error(f"{what} needs its section aligned to 8 bytes; start the section with .align 8")

    @staticmethod
    def _require_repeatable(halves: list[Instruction], line: Line) -> None:
        if len(halves) != 2:
            raise line.error("the body of a rpt may hold only bundles, and as many as the rpt says")
        for half in halves:
            if not half.form.can_repeat:
                kind = "control" if "control" in half.form.issue else "system"
                raise line.error(f"{half.form.mnemonic} is a {kind} instruction, which the body of a rpt may not hold")
