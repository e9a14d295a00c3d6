"""A whole object as source that assembles to the same bytes and relocations."""

import re
import struct
from collections import defaultdict
from functools import lru_cache

from ipuflow.asm.assembler import encode
from ipuflow.asm.disassembler import decode
from ipuflow.asm.source import AsmError
from ipuflow.elf import relocations
from ipuflow.elf.objects import ABSOLUTE, UNDEFINED, ObjectFile, Relocation
from ipuflow.target import memory
from ipuflow.target.isa.forms import BUNDLED, Form, Mode, form_of

_ZEROS = re.compile(b"\0+")
_SHORTEST_GAP = 16  # bytes of zeros that are worth a .space


def listing(obj: ObjectFile, base: int = 0) -> str:
    """`base` is added to the addresses in the comments. What is no valid instruction is listed as data."""
    return "\n".join([*_Lister(obj, base).lines(), ""])


@lru_cache(maxsize=1 << 16)
def _instruction(words: tuple[int, ...]) -> tuple[list[Form], str] | None:
    forms = [form for word in words if (form := form_of(word))]
    mode: Mode = "worker" if forms and forms[0].runs_in("worker") else "supervisor"
    try:
        text = decode(words, mode)
        # The word after a sendpicp is data.
        return (forms if mode == "worker" else forms[:1], text) if encode(text, mode) == list(words) else None
    except AsmError:
        return None


def _unique_names(names: list[str]) -> list[str]:
    """Names that the assembler accepts. Earlier ones keep theirs."""
    taken: dict[str, None] = {}
    for index, name in enumerate(names):
        name = re.sub(r"^(?=[\d$]|\.?$)|[^\w.$]", "_", name[:1000], flags=re.ASCII)
        while name in taken:
            name += f"_{index}"
        taken[name] = None
    return list(taken)


class _Lister:
    def __init__(self, obj: ObjectFile, base: int) -> None:
        self.obj = obj
        self.base = base
        self.mode: Mode = "worker"
        order = sorted(range(len(obj.symbols)), key=lambda index: obj.symbols[index].binding == "local")
        self.names = dict(zip(order, _unique_names([obj.symbols[index].name for index in order]), strict=True))
        self.labels: defaultdict[tuple[int, int], list[str]] = defaultdict(list)  # by section and offset
        for index, symbol in enumerate(obj.symbols):
            if symbol.name and symbol.section >= 0:
                self.labels[symbol.section, symbol.value].append(self.names[index])

    def lines(self) -> list[str]:
        lines = [".allow_invalid_repeat"]
        for number, name in enumerate(_unique_names([section.name for section in self.obj.sections])):
            section = self.obj.sections[number]
            lines += ["", f'.section {name}, "{section.flags}"', f".align {section.alignment}", f".Lsection{number}:"]
            lines += self._contents(number)
        lines.append("")
        # These are the labels that fell inside an instruction, or outside their section.
        lines += [
            f".set {name}, .Lsection{number} + {offset}"
            for (number, offset), names in self.labels.items()
            for name in names
        ]
        for index, symbol in enumerate(self.obj.symbols):
            name = self.names[index]
            if symbol.name and symbol.binding != "local":
                lines.append(f".{symbol.binding} {name}")
            if symbol.name and symbol.section == ABSOLUTE:
                lines.append(f".set {name}, {symbol.value:#x}")
            if symbol.is_function:
                lines.append(f".type {name}, @function")
            if symbol.name and symbol.size:
                lines.append(f".size {name}, {symbol.size}")
        return lines

    def _target(self, entry: Relocation) -> str:
        symbol = self.obj.symbols[entry.symbol]
        name = self.names[entry.symbol]
        addend = entry.addend
        if not symbol.name and symbol.section != UNDEFINED:
            name = "0" if symbol.section == ABSOLUTE else f".Lsection{symbol.section}"
            addend = symbol.value + addend
            here = (
                index
                for index, other in enumerate(self.obj.symbols)
                if (other.section, other.value) == (symbol.section, addend)
            )
            label = next(
                (index for index in here if self.obj.symbols[index].name and self.obj.symbols[index].binding != "weak"),
                None,
            )
            if label is not None:
                name = self.names[label]
                addend = 0
        return f"{name} + {addend}" if addend else name

    def _contents(self, number: int) -> list[str]:
        section = self.obj.sections[number]
        lines = []
        offset = 0
        data = section.data
        pending = [entry for entry in section.relocations if entry.type in relocations.TYPES]
        by_offset = {entry.offset: entry for entry in pending}
        while offset < len(data):
            lines += [f"{name}:" for name in self.labels.pop((number, offset), ())]
            is_code = "x" in section.flags and self.base + offset < memory.INTERLEAVED
            size, text, forms = self._item(data, offset, is_code)
            if not all(form.runs_in(self.mode) for form in forms):
                self.mode = "supervisor" if self.mode == "worker" else "worker"
                lines.append(f".{self.mode}")
            if forms and (entry := by_offset.get(offset)) and self._fills_last_operand(entry, forms[0], data):
                text = re.sub(r"\b0( ;|$)", lambda found: self._target(entry) + found[1], text, count=1)
                pending.remove(entry)
            lines.append(f"    {text:<71} // {self.base + offset:#x}")
            offset += size
        return lines + [
            f".reloc {entry.offset}, R_COLOSSUS_{relocations.TYPES[entry.type].name}, {self._target(entry)}"
            for entry in pending
        ]

    def _fills_last_operand(self, entry: Relocation, form: Form, data: bytes) -> bool:
        if not form.operands or self.obj.symbols[entry.symbol].section == ABSOLUTE or form.mnemonic == "sendpicp":
            return False
        last = form.operands[-1]
        word = int.from_bytes(data[entry.offset : entry.offset + 4], "little")
        return last.relocation == relocations.TYPES[entry.type].name and last.unpack(word) == 0

    @staticmethod
    def _item(data: bytes, offset: int, is_code: bool) -> tuple[int, str, list[Form]]:
        """The size, text and forms of what starts at `offset`."""
        if len(data) - offset < 4:
            return 1, f".byte {data[offset]:#04x}", []
        zeros = _ZEROS.match(data, offset)
        if zeros and (gap := len(zeros[0]) & -4) >= _SHORTEST_GAP:
            return gap, f".space {gap}", []
        count = 2 if data[offset + 3] << 24 & BUNDLED and len(data) - offset >= 8 else 1
        words = struct.unpack_from(f"<{count}I", data, offset)
        if is_code and (found := _instruction(words)):
            return 4 * count, found[1].replace("\n", " ; "), found[0]
        return 4, f".long {words[0]:#010x}", []
