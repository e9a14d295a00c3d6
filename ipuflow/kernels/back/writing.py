"""From blocks of instructions whose registers are chosen to the lines of the workers' code."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ipuflow.formats import error_codes
from ipuflow.kernels.back import bundling
from ipuflow.kernels.back.launching import FlagWatch, workers_label
from ipuflow.kernels.back.listing import Line
from ipuflow.kernels.back.machine import Code, MachineOp, Slot, VirtualRegister
from ipuflow.kernels.back.pipelining import pipeline
from ipuflow.kernels.back.selection import LONGEST_REPEAT
from ipuflow.kernels.ir import MOST_REPEATS
from ipuflow.target.isa.registers import NAN_ON_OVERFLOW, Condition, Register

_OPPOSITES = {"brnz": "brz", "brneg": "brpos", "brpos": "brneg"}
_EXIT = "exitz $mzero"


class FrameWords(NamedTuple):
    """The offsets of the words through which workers deal with the supervisor, if the kernel has them."""

    resume: int | None  # where to go on after a barrier
    watch: FlagWatch | None
    overflow_caller: int | None  # its return address, in a kernel for which a float16 overflow is an error


class AssemblyWriter:
    def __init__(self, name: str, frame: FrameWords, scratch_base: str, scratch_start: int) -> None:
        self.name = name
        self.frame = frame
        self.scratch_base = scratch_base
        self.scratch_start = scratch_start
        self.lines = [Line(f"{workers_label(name)}:")]
        self.slots = 0.0  # an estimate of those that a worker takes
        self._weight = 1.0  # how often the lines that are being written run
        self._pending: list[MachineOp] = []
        self._labels: dict[object, str] = {}

    def write(self, codes: Sequence[Code]) -> None:
        for code in codes:
            code.ops = [op for op in code.ops if _does_something(op)]
        for code in codes:
            code.successors = [_destination(successor) for successor in code.successors]
        wanted = {_destination(codes[0]), *(successor for code in codes for successor in code.successors)}
        kept = sorted((code for code in codes if code in wanted), key=lambda code: code.is_rare)
        if kept[0] is not _destination(codes[0]):
            kept.insert(0, Code(0, [], [_destination(codes[0])]))
        turns = list(zip(kept, [*kept[1:], None], strict=True))
        jumps = [self._jumps(code, following) for code, following in turns]
        self._start()
        for code, (branch, jump) in zip(kept, jumps, strict=True):
            if code in self._labels:
                self._flush()
            if not code.repeat:
                self._weight = code.runs
            if code in self._labels:
                self._line(self._labels[code] + ":")
            if code.repeat:
                self._repeat(code)
            else:
                self._add(code.ops)
            if branch:
                self._flush()
            if jump == _EXIT:
                self._exit("$m0")
            elif jump:
                self._add([MachineOp(jump, role="branch")])
                self._flush()
        if self.frame.overflow_caller is not None:
            self._weight = 0
            self._line(f"{self._label(error_codes.ROUTINE)}:", f"setzi $m0, {error_codes.ErrorCode.KERNEL_OVERFLOW:d}")
            self._line(f"ld32 $m3, $mvertex_base, {self.frame.overflow_caller // 4}", f"bri {error_codes.ROUTINE}")

    def _start(self) -> None:
        """A float32 overflow is no error. In this mode a float16 one is told from it, by being invalid too."""
        if self.frame.overflow_caller is not None:
            free = VirtualRegister("a", number=0).whole
            self._pending.append(MachineOp(f"or {{0}}, $azero, {NAN_ON_OVERFLOW:#x}", [free], (), "aux"))
            self._pending.append(MachineOp("uput $FP_CTL, {0}", (), [free], "aux"))

    def _label(self, key: object) -> str:
        return self._labels.setdefault(key, f".L{self.name}_{len(self._labels)}")

    def _jumps(self, code: Code, following: Code | None) -> tuple[bool, str]:
        """Complete the block's branch, if it has one, and say what must come after to reach the other successor."""
        other = code.successors[-1] if code.successors else None
        has_branch = len(code.successors) == 2 and not code.repeat
        if has_branch:
            taken = code.successors[0]
            branch = code.ops[-1]
            if taken is following and branch.text in _OPPOSITES:
                taken, other, branch.text = code.successors[1], taken, _OPPOSITES[branch.text]
            branch.text += f" {{0}}, {self._label(taken)}"
        if other is None or (other is not following and not other.ops and not other.successors):
            return has_branch, _EXIT
        return has_branch, "" if other is following else f"bri {self._label(other)}"

    def _add(self, ops: Sequence[MachineOp]) -> None:
        for op in ops:
            if op.role == "barrier":
                assert self.frame.resume is not None
                label = self._label(op)
                register = self._operand(op.writes[0])
                self._pending.append(MachineOp(f"setzi {{0}}, {label}", op.writes))
                self._line(f"st32 {register}, $mvertex_base, {self.frame.resume // 4}")
                self._exit(register)
                self._line(f"{label}:")
                self._start()
            elif op.lane == "alone":
                for text in filter(None, self._text(op).splitlines()):
                    self._line(text)
                    makes = {False: re.search(r"\bld", text), True: "st64pace" in text}
                    self.lines[-1] = Line(text, tuple(access for access in op.watched if makes[access.stores]))
            else:
                self._pending.append(op)

    def _exit(self, free: str) -> None:
        """A launch clears the flags, so they are read at every exit. `free` is an $m register that is not in use."""
        self._flush()
        watch = self.frame.watch
        if watch or self.frame.overflow_caller is not None:
            read = "uget $a0, $FP_STS"
            if (last := self.lines[-1]).text.startswith(("st32", "st64")):
                self.lines[-1] = last._replace(text=f"{{ {last.text} ; {read} }}")
            else:
                self._line(read)
            done = self._label(object())
            self._line(f"atom {free}, $a0", f"brz {free}, {done}")
            if watch:
                self._line(f"and {free}, {free}, {watch.conditions}", f"brz {free}, {done}")
                self._line(f"st32 {free}, $mvertex_base, {watch.offset // 4}")
            else:
                both = int(Condition.OVERFLOW | Condition.INVALID)
                self._line(f"and {free}, {free}, {both}", f"cmpeq {free}, {free}, {both}")
                self._line(f"brnz {free}, {self._label(error_codes.ROUTINE)}")
            self._line(f"{done}:")
        self._line(_EXIT)

    def _repeat(self, code: Code) -> None:
        assert code.repeat
        *ops, last = code.ops
        if not ops:
            return
        is_overlapped = code.repeat.is_overlapped
        before, bundles, after = pipeline(ops, code.repeat) if is_overlapped else ([], bundling.bundle(ops), [])
        if code.repeat.count is not None and not before:  # nothing was gained, so the last pass need not be a copy
            if is_overlapped:
                code.repeat.count += 1
            after = []
        if len(bundles) > LONGEST_REPEAT:
            raise TooLongError
        starts = code.runs / code.repeat.passes
        self._add_bundles(before)
        count, *spare = map(self._operand, last.reads) if last.reads else [str(code.repeat.count)]
        top = self._label(last) if spare else ""
        if spare:
            self._line(f"{top}:", f"min {spare[0]}, {count}, {MOST_REPEATS}", f"sub {count}, {count}, {spare[0]}")
        self._line(f"{{ rpt {spare[0] if spare else count}, {len(bundles) - 1} ; fnop }}")
        self._weight = code.runs - starts if after else code.runs
        self._bundles(bundles, is_padded=True)
        self._weight = starts
        if spare:
            self._line(f"brnz {count}, {top}")
        self._add_bundles(after)

    def _add_bundles(self, bundles: Sequence[bundling.Bundle]) -> None:
        """The start and the end of a pipelined loop have gaps, which the code around the loop may fill."""
        for pair in bundles:
            if (ops := bundling.one_after_the_other(pair)) is None:
                self._flush()
                self._bundles([pair])
            else:
                self._pending += ops

    def _line(self, *texts: str) -> None:
        self._flush()
        self.lines += map(Line, texts)
        self.slots += self._weight * sum(not text.endswith(":") for text in texts)

    def _flush(self) -> None:
        if self._pending:
            self._bundles(bundling.bundle(self._pending))
            self._pending = []

    def _bundles(self, bundles: Sequence[bundling.Bundle], is_padded: bool = False) -> None:
        for main_op, aux_op in bundles:
            main, aux = (op and self._text(op) for op in (main_op, aux_op))
            text = f"{{ {main or 'nop'} ; {aux or 'fnop'} }}" if is_padded or (main and aux) else str(main or aux)
            self.lines.append(Line(text, main_op.watched if main_op else ()))
            self.slots += self._weight * (aux_op.slots if aux_op else 1)

    def _text(self, op: MachineOp) -> str:
        return op.text.format(*map(self._operand, (*op.writes, *op.reads)))

    def _operand(self, slot: Slot) -> str:
        if slot.variable.file == "s":
            return f"{self.scratch_base}, {(self.scratch_start + slot.number) // slot.width}"
        return str(Register(slot.variable.file + (str(slot.width) if slot.width > 1 else ""), slot.number))


class TooLongError(Exception):
    """Spills have made the body of a rpt longer than it can be."""


def _does_something(op: MachineOp) -> bool:
    if op.text == "mov {0}, {1}" and not op.is_ordered:
        return op.writes[0].number != op.reads[0].number
    return bool(op.text or op.role)


def _destination(code: Code) -> Code:
    """Where control ends up, after any empty blocks."""
    seen = {code}
    while not code.ops and len(code.successors) == 1 and code.successors[0] not in seen:
        code = code.successors[0]
        seen.add(code)
    return code
