"""From blocks of instructions whose registers are chosen to the lines of the workers' code."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ipuflow.formats import error_codes
from ipuflow.kernels.back import bundling
from ipuflow.kernels.back.launching import FlagWatch, workers_label
from ipuflow.kernels.back.listing import ListedLine
from ipuflow.kernels.back.machine import OPPOSITE_BRANCHES, Code, MachineOp, RepeatedBundles, Slot, VirtualRegister
from ipuflow.kernels.ir import MOST_REPEATS
from ipuflow.target.isa.registers import NAN_ON_OVERFLOW, Condition, Register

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
        self.lines = [ListedLine(f"{workers_label(name)}:")]
        self.slots = 0.0  # an estimate of those that a worker takes
        self._weight = 1.0  # how often the lines that are being written run
        self._pending: list[MachineOp] = []
        self._labels: dict[object, str] = {}

    def write(self, codes: Sequence[Code]) -> None:
        """`codes` are in their final order."""
        jumps = [self._jumps(code, following) for code, following in zip(codes, [*codes[1:], None], strict=True)]
        self._start()
        for code, (branch, jump) in zip(codes, jumps, strict=True):
            if code in self._labels:
                self._line(self._labels[code] + ":")
            self._weight = code.runs
            self._add(code.ops)
            if branch:
                self._flush()
                self._weight = min(code.runs, *(successor.runs for successor in code.successors))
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
        has_branch = len(code.successors) == 2
        if has_branch:
            taken = code.successors[0]
            mnemonic = code.ops[-1].text
            if taken is following and mnemonic in OPPOSITE_BRANCHES:
                other, taken = code.successors
                mnemonic = OPPOSITE_BRANCHES[mnemonic]
            code.ops[-1] = replace(code.ops[-1], text=f"{mnemonic} {{0}}, {self._label(taken)}")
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
            elif op.repeat:
                self._repeat(op, op.repeat)
            elif op.lane == "alone":
                for text in filter(None, self._text(op).splitlines()):
                    self._line(text)
                    makes = {False: re.search(r"\bld", text), True: "st64pace" in text}
                    self.lines[-1] = ListedLine(text, tuple(access for access in op.watched if makes[access.stores]))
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

    def _repeat(self, op: MachineOp, repeat: RepeatedBundles) -> None:
        self._flush()
        if repeat.times == 1:
            self._bundles(repeat.body)
            return
        count, *spare = map(self._operand, op.reads) if op.reads else [str(repeat.times)]
        top = self._label(op) if spare else ""
        if spare:
            self._line(f"{top}:", f"min {spare[0]}, {count}, {MOST_REPEATS}", f"sub {count}, {count}, {spare[0]}")
        self._line(f"{{ rpt {spare[0] if spare else count}, {len(repeat.body) - 1} ; fnop }}")
        starts = self._weight
        self._weight *= repeat.passes
        self._bundles(repeat.body, is_padded=True)
        self._weight = starts
        if spare:
            self._line(f"brnz {count}, {top}")

    def _line(self, *texts: str) -> None:
        self._flush()
        self.lines += map(ListedLine, texts)
        self.slots += self._weight * sum(not text.endswith(":") for text in texts)

    def _flush(self) -> None:
        if self._pending:
            self._bundles(bundling.bundle(self._pending))
            self._pending = []

    def _bundles(self, bundles: Sequence[bundling.Bundle], is_padded: bool = False) -> None:
        for main_op, aux_op in bundles:
            main, aux = (op and self._text(op) for op in (main_op, aux_op))
            text = f"{{ {main or 'nop'} ; {aux or 'fnop'} }}" if is_padded or (main and aux) else str(main or aux)
            self.lines.append(ListedLine(text, main_op.watched if main_op else ()))
            self.slots += self._weight * (aux_op.slots if aux_op else 1)

    def _text(self, op: MachineOp) -> str:
        return op.text.format(*map(self._operand, (*op.writes, *op.reads)))

    def _operand(self, slot: Slot) -> str:
        if slot.variable.file == "e":
            return ""  # no instruction names them
        if slot.variable.file == "s":
            return f"{self.scratch_base}, {(self.scratch_start + slot.number) // slot.width}"
        return str(Register(slot.variable.file + (str(slot.width) if slot.width > 1 else ""), slot.number))
