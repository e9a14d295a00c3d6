"""What an instruction's meaning is written against: one context's registers and memory, with every check.

Everything here runs while the interpreter is being traced, and emits the code that it describes.
"""

import inspect
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

from ipuflow.jit import I64, U32, Array, Record, finish, native, record, when
from ipuflow.jit.integers import choose
from ipuflow.jit.records import local, view
from ipuflow.jit.vectors import BYTE, HALFWORD, WORD, Vector
from ipuflow.sim.core.causes import Cause, stop
from ipuflow.sim.core.state import Context, Core, Row, Status, TileState
from ipuflow.sim.core.unwritten import note_read, note_write
from ipuflow.sim.core.watching import check_access
from ipuflow.target import chip, memory
from ipuflow.target.isa.forms import REGISTER_SPAN, Form, Mode, Operand

Value: TypeAlias = int | Vector
Meaning: TypeAlias = Callable[..., Any]

ELEMENT_MASKS = 8 - memory.PAIR, -memory.ELEMENT  # the bits that name an element, if interleaved and if not
POINTER = (1 << 21) - 1  # the bits of a packed one

# By mnemonic. A meaning's parameters name the operands that it reads, or `cpu`; it returns the operand `d`.
# An $m register or a constant comes as an integer, and an $a register, pair or quad as a vector of words.
MEANINGS: dict[str, Meaning] = {}


def means(*mnemonics: str) -> Callable[[Meaning], Meaning]:
    def register(meaning: Meaning) -> Meaning:
        MEANINGS.update(dict.fromkeys(mnemonics, meaning))
        return meaning

    return register


@record
class Issue(Record):
    """The instruction under way. It stays in the host's registers."""

    pc: I64
    next_pc: I64
    time: I64
    lasts: I64
    chosen: I64
    aux_word: I64
    aux_form: I64
    # The aux half's result is held back until the main half has read its operands.
    held: I64
    held_words: I64
    held_register: I64


class Cpu:
    form: Form  # the instruction whose meaning is being traced, and its word
    word: int
    accesses_made = 0  # by that instruction

    def __init__(self, mode: Mode, tile: TileState, number: int, core: Core) -> None:
        self.mode = mode
        self.tile = tile
        self.number = number
        self.core = core
        self.context: Context = tile.contexts[number]
        self.memory = tile.memory
        self.is_traced = tile.trace_room
        self.is_strict = tile.is_strict
        self.watching = tile.watching
        self.issue = local(Issue)
        self.issue.pc = self.context.pc
        self.issue.time = self.context.time

    def pause(self) -> None:
        """Leave the interpreter. The instruction at the PC has not happened."""
        self.context.pc = self.issue.pc
        self.context.time = self.issue.time
        finish()

    def knows(self, form: Form) -> bool:
        return form.runs_in(self.mode)

    def meet_unknown(self, word: int) -> None:
        self.fault(Cause.BAD_INSTRUCTION, word)

    def trace(self, word: int, partner: int = 0) -> None:
        with when(self.is_traced, rarely=True):
            _record_issue(self.tile, self.issue.time, self.number, self.issue.pc, word, partner)

    def retire(self) -> None:
        self.issue.pc = self.issue.next_pc
        self.issue.time += self.issue.lasts

    def fault(self, cause: int, detail: int = 0) -> None:
        stop(self.tile, cause, self.number, self.issue.pc, detail)
        self.pause()

    def require(self, condition: int, cause: int, detail: int = 0) -> None:
        with when(condition == 0, rarely=True):
            self.fault(cause, detail)

    def unusually(self, condition: Value) -> Iterator[None]:
        """For a `for` whose body is to run once if `condition` holds, which it rarely does."""
        with when(condition.any() if isinstance(condition, Vector) else condition, rarely=True):
            yield

    def unless(self, condition: Vector, usual: Vector, unusual_bits: Callable[[], int]) -> Vector:
        self.issue.chosen = usual.as_integer()
        for _ in self.unusually(condition):
            self.issue.chosen = unusual_bits()
        return Vector.of_bits(self.issue.chosen, 2).view(usual.element)[: usual.lanes]

    def jump(self, address: int, is_taken: int) -> None:
        with when(is_taken):
            self.require(is_code(address), Cause.BAD_PC, address)
            self.issue.next_pc = address

    def fence(self) -> None:
        """Wait for the fabric to move this tile's data, before anything that could notice the difference."""
        if self.mode == "supervisor":
            with when(has_traffic(self.tile), rarely=True):
                self.tile.status = Status.FENCED
                self.pause()

    def operand(self, name: str) -> Operand:
        return next(operand for operand in self.form.operands if operand.name == name)

    def field(self, name: str) -> int:
        return self.operand(name).unpack(self.word)

    def read(self, name: str) -> Any:
        operand = self.operand(name)
        number = self.field(name)
        match operand.kind:
            case "m":
                return self.context.m[number]
            case "m2":
                return self.context.m[number] | self.context.m[number + 1] << 32
            case "a" | "a2" | "a4":
                words = Vector.load(self.context.a, number, WORD, REGISTER_SPAN[operand.kind])
                if not operand.suffix:
                    return words
                lanes = REGISTER_SPAN[self.operand("b").kind]
                if operand.suffix == ":B":
                    return words.take([0] * lanes)
                return words.view(HALFWORD).take([int(operand.suffix == ":BU")] * 2 * lanes).view(WORD)
        return number

    def write(self, name: str, value: Any) -> None:
        kind = self.operand(name).kind
        number = self.field(name)
        span = REGISTER_SPAN[kind]
        if kind.startswith("m"):
            bits = value.as_integer() if isinstance(value, Vector) else value
            for word in range(span):
                self.context.m[choose(number >= 12, number + 4, number) + word] = bits >> 32 * word
            return
        words = value.view(WORD) if isinstance(value, Vector) else Vector.of_bits(value, span)
        assert words.lanes == span, self.form.mnemonic
        if self.form.is_aux:
            self.hold(number + (number & 8), words)
        else:
            words.store(self.context.a, number + (number & 8))

    def hold(self, register: int, words: Vector) -> None:
        self.issue.held = words.as_integer()
        self.issue.held_words = words.lanes
        self.issue.held_register = register

    def read_pointers(self) -> list[int]:
        packed = self.read("pointers")
        return [packed & POINTER, packed >> 32 & POINTER, packed >> 21 & 0x7FF | (packed >> 53 & 0x3FF) << 11]

    def write_pointers(self, pointers: list[int]) -> None:
        self.write("pointers", pack_pointers(pointers))

    def release_held(self) -> None:
        issue = self.issue
        registers = self.context.a
        with when(issue.held_words == 2):
            view(registers, issue.held_register, I64)[0] = issue.held
        with when(issue.held_words == 1):
            registers[issue.held_register] = issue.held

    def locate(self, address: int, size: int, is_store: bool) -> int:
        """The index in `memory` of an access. Every access comes through here."""
        self.fence()
        address &= 0xFFFFFFFF
        floor = memory.INTERLEAVED if size == 16 else memory.BASE
        inside = (address >= floor) & (address < memory.END)
        aligned = address & size - 1 == 0
        with when(inside & aligned == 0, rarely=True):
            outside = choose((address >= memory.BASE) & (address < floor), Cause.NOT_INTERLEAVED, Cause.BAD_ADDRESS)
            self.fault(choose(inside, Cause.MISALIGNED, outside), address)
        if self.mode == "worker":
            self.require(address ^ self.issue.pc >= memory.ELEMENT, Cause.CODE_CONFLICT, address)
        with when(self.is_strict, rarely=True):
            if is_store:
                note_write(self.tile, address, size)
            else:
                note_read(self.tile, address, size, self.number, self.issue.pc)
        return address - memory.BASE

    def load(self, address: int, size: int) -> Vector:
        element, lanes = (WORD, size // 4) if size >= 4 else (HALFWORD if size == 2 else BYTE, 1)
        index = self.locate(address, size, False)
        self.watch(address, size, index)
        return Vector.load(self.memory, index, element, lanes)

    def store(self, address: int, value: Value) -> None:
        words = value if isinstance(value, Vector) else Vector.of_bits(value)
        index = self.locate(address, 4 * words.lanes, True)
        self.watch(address, 4 * words.lanes, index, words)
        words.store(self.memory, index)

    def watch(self, address: int, size: int, index: int, stored: Vector | None = None) -> None:
        """Check an access that is about to happen, if it is one of a user's kernel."""
        if self.mode == "worker":
            with when(self.watching, rarely=True):
                address &= 0xFFFFFFFF
                value = 0 if stored is None else stored.as_integer()
                changes = self.changes(index, stored)
                cause = check_access(
                    self.tile, self.number, self.issue.pc, self.accesses_made, address, size, changes, value
                )
                self.require(cause == 0, cause, address)
            self.accesses_made += 1

    def changes(self, index: int, stored: Vector | None) -> int:
        """The bits that a store would flip in any of its words, or -1 for a load."""
        if stored is None:
            return -1
        flipped: int = stored.as_integer() ^ Vector.load(self.memory, index, WORD, stored.lanes).as_integer()
        return (flipped | flipped >> 32) & 0xFFFFFFFF

    def require_apart(self, *addresses: int) -> None:
        """The accesses of one instruction must go to different elements."""
        addresses = tuple(address & 0xFFFFFFFF for address in addresses)
        elements = [address & choose(address >= memory.INTERLEAVED, *ELEMENT_MASKS) for address in addresses]
        for first, second in itertools.combinations(range(len(addresses)), 2):
            self.require(elements[first] != elements[second], Cause.CONFLICT, addresses[second])

    def fetch(self, address: int) -> int:
        self.require(is_code(address), Cause.BAD_PC, address)
        words: Array[U32] = view(self.memory, address - memory.BASE, U32)
        return words[0]

    @contextmanager
    def executing(self, form: Form, word: int) -> Iterator[None]:
        self.form = form
        self.word = word
        self.accesses_made = 0
        yield
        del self.form, self.word

    def perform(self) -> None:
        """Do what the instruction that is being executed means."""
        if self.form.mnemonic not in MEANINGS:
            self.fault(Cause.UNMODELLED_INSTRUCTION, self.word)
            return
        if self.mode == "worker" and self.form.slots > 1:
            self.issue.lasts = chip.WORKERS * self.form.slots
        operands = {operand.name for operand in self.form.operands}
        names = [name for name in _parameters(self.form.mnemonic) if name in operands or name == "cpu"]
        result = MEANINGS[self.form.mnemonic](**{name: self if name == "cpu" else self.read(name) for name in names})
        if result is not None:
            self.write("d", result)


@cache
def _parameters(mnemonic: str) -> list[str]:
    return list(inspect.signature(MEANINGS[mnemonic]).parameters)


def pack_pointers(pointers: list[int]) -> int:
    """Two load pointers, and a store pointer split over the bits above them."""
    a, b, c = pointers
    return a & POINTER | (c & 0x7FF) << 21 | (b & POINTER) << 32 | (c >> 11 & 0x3FF) << 53


@native
def _record_issue(tile: TileState, time: int, context: int, pc: int, word: int, partner: int) -> None:
    if tile.trace_length < tile.trace_room:
        entry = tile.trace[tile.trace_length]
        entry.time = time
        entry.context = context
        entry.pc = pc
        entry.word = word
        entry.partner = partner
        tile.trace_length += 1


def is_code(address: int) -> bool:
    return (address >= memory.BASE) & (address < memory.INTERLEAVED) & (address & 3 == 0)


def peek(tile: TileState, address: int) -> int:
    """The word at an address that is known to be valid."""
    words: Array[U32] = view(tile.memory, address - memory.BASE, U32)
    return words[0]


def has_traffic(tile: TileState) -> int:
    return tile.row != Row.NONE
