"""The assembly text of a kernel: the supervisor's launch, and the workers' code."""

from collections.abc import Sequence
from typing import NamedTuple

from ipuflow.kernels.back import bundling, special
from ipuflow.kernels.back.machine import Code, MachineOp, Slot
from ipuflow.kernels.back.pipelining import pipeline
from ipuflow.kernels.back.selection import LONGEST_REPEAT, MOST_REPEATS
from ipuflow.kernels.ir import SsaBuilder
from ipuflow.target.isa.registers import Register, Zone

_FIRST_ARGUMENT = 2
_FREE_REGISTERS = 10
_OPPOSITES = {"brnz": "brz", "brneg": "brpos", "brpos": "brneg"}
_EXIT = "exitz $mzero"


class FlagWatch(NamedTuple):
    """Before a worker exits, it sets a word of the frame if it has raised any of some floating-point flags."""

    offset: int
    conditions: int


def workers_label(name: str) -> str:
    return f".L{name}_workers"


def launch(b: SsaBuilder, entry: str, arguments: int, resume: int | None, watch: FlagWatch | None = None) -> list[str]:
    """Arguments and constants go in a frame on the stack. At a barrier, workers leave there where to resume.

    If a worker sets the word of `watch`, the code does not return, but runs on with the arguments as they were.
    """
    frame = b.frame_size + -b.frame_size % 8
    lines = [f"add $sp, $sp, {-frame}"] if frame else []
    lines += (f"st32 $m{_FIRST_ARGUMENT + at}, $sp, {at}" for at in range(arguments))
    if b.caller_at is not None:
        lines.append(f"st32 $lr, $sp, {b.caller_at // 4}")
    if watch:
        lines.append(f"st32 $mzero, $sp, {watch.offset // 4}")
    # A result takes six cycles, so several constants are built side by side.
    words = list(b.frame_words.items())
    for start in range(0, len(words), _FREE_REGISTERS - 1):
        batch = list(enumerate(words[start : start + _FREE_REGISTERS - 1], 1))
        lines += (f"get $m{n}, $TILE_ID" if w is None else f"setzi $m{n}, {w & 0xFFFFF:#x}" for n, (_, w) in batch)
        lines += (f"or $m{n}, $m{n}, {word & 0xFFF00000:#x}" for n, (_, word) in batch if word and word >> 20)
        lines += (f"st32 $m{n}, $sp, {offset // 4}" for n, (offset, _) in batch)
    lines += special.float8_setup(b)
    lines.insert(0, f"setzi $m0, {entry}")
    run = ["runall $m0, $sp, 0", f"sync {Zone.WORKERS.value}"]
    if resume is not None:
        again = f"{entry}_again"
        word = resume // 4
        run = [f"{again}:", f"st32 $mzero, $sp, {word}", *run, f"ld32 $m0, $sp, {word}", f"brnz $m0, {again}"]
    pop = [f"add $sp, $sp, {frame}"] if frame else []
    if not watch:
        return [*lines, *run, *pop, "br $lr"]
    test = [f"ld32 $m0, $sp, {watch.offset // 4}", "brnz $m0, .Lflagged"]
    reloads = [f"ld32 $m{_FIRST_ARGUMENT + at}, $sp, {at}" for at in range(arguments)]
    return [*lines, *run, *test, *pop, "br $lr", ".Lflagged:", *reloads, *pop]


def routine(name: str, supervisor: Sequence[str], workers: Sequence[str]) -> str:
    head = [f".section .text.{name}", ".allow_optimizations", ".supervisor", ".align 8", f".globl {name}"]
    lines = [*head, f".type {name}, @function", f"{name}:", *supervisor, ".worker", *workers]
    lines.append(f".size {name}, . - {name}")
    return "".join(f"{line}\n" if line.endswith(":") else f"    {line}\n" for line in lines)


class AssemblyWriter:
    def __init__(
        self, name: str, scratch_base: str, scratch_start: int, resume: int | None, watch: FlagWatch | None
    ) -> None:
        self.name = name
        self.scratch_base = scratch_base
        self.scratch_start = scratch_start
        self.resume = resume
        self.watch = watch
        self.lines = [f"{workers_label(name)}:"]
        self._pending: list[MachineOp] = []
        self._labels: dict[object, str] = {}

    def write(self, codes: Sequence[Code]) -> list[str]:
        for code in codes:
            code.ops = [op for op in code.ops if _does_something(op)]
        for code in codes:
            code.successors = [_destination(successor) for successor in code.successors]
        wanted = {_destination(codes[0]), *(successor for code in codes for successor in code.successors)}
        kept = [code for code in codes if code in wanted]
        if kept[0] is not _destination(codes[0]):
            kept.insert(0, Code(0, [], [_destination(codes[0])]))
        turns = list(zip(kept, [*kept[1:], None], strict=True))
        jumps = [self._jumps(code, following) for code, following in turns]
        for code, (branch, jump) in zip(kept, jumps, strict=True):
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
        return self.lines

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
                assert self.resume is not None
                label = self._label(op)
                register = self._operand(op.writes[0])
                self._pending.append(MachineOp(f"setzi {{0}}, {label}", op.writes))
                self._line(f"st32 {register}, $mvertex_base, {self.resume // 4}")
                self._exit(register)
                self._line(f"{label}:")
            elif op.lane == "alone":
                self._line(*filter(None, self._text(op).splitlines()))
            else:
                self._pending.append(op)

    def _exit(self, free: str) -> None:
        """A launch clears the flags, so they are read at every exit. `free` is an $m register that is not in use."""
        self._flush()
        if self.watch:
            read = "uget $a0, $FP_STS"
            if self.lines[-1].startswith(("st32", "st64")):
                read = f"{{ {self.lines.pop()} ; {read} }}"
            done = self._label(object())
            self._line(read, f"atom {free}, $a0", f"brz {free}, {done}")
            self._line(f"and {free}, {free}, {self.watch.conditions}", f"brz {free}, {done}")
            self._line(f"st32 {free}, $mvertex_base, {self.watch.offset // 4}", f"{done}:")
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
        self._line(*map(self._bundle, before))
        count, *spare = map(self._operand, last.reads) if last.reads else [str(code.repeat.count)]
        body = [self._bundle(bundle, is_padded=True) for bundle in bundles]
        if len(body) > LONGEST_REPEAT:
            raise TooLongError
        if spare:
            top = self._label(last)
            (some,) = spare
            self._line(f"{top}:", f"min {some}, {count}, {MOST_REPEATS}", f"sub {count}, {count}, {some}")
            self._line(f"{{ rpt {some}, {len(body) - 1} ; fnop }}", *body, f"brnz {count}, {top}")
        else:
            self._line(f"{{ rpt {count}, {len(body) - 1} ; fnop }}", *body)
        self._line(*map(self._bundle, after))

    def _line(self, *lines: str) -> None:
        self._flush()
        self.lines += lines

    def _flush(self) -> None:
        if self._pending:
            self.lines += map(self._bundle, bundling.bundle(self._pending))
            self._pending = []

    def _bundle(self, bundle: bundling.Bundle, is_padded: bool = False) -> str:
        main, aux = (op and self._text(op) for op in bundle)
        return f"{{ {main or 'nop'} ; {aux or 'fnop'} }}" if is_padded or (main and aux) else str(main or aux)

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
