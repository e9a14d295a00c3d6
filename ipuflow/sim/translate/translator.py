"""From a region of worker code to the host's machine code, through the same meanings as the interpreter's.

A chunk runs speculatively, as if nothing unusual happened in it. It has no branch, notes what was unusual, and then
either commits its registers or takes back its stores and leaves it all to the interpreter. So faults, floating-point
conditions and stochastic rounding have no second implementation.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

from ipuflow.jit import I64, U8, U32, Array, Record, finish, record, when
from ipuflow.jit.builder import leave, new_block
from ipuflow.jit.integers import choose, smaller
from ipuflow.jit.jit import MachineCode, compile_now
from ipuflow.jit.records import local, view
from ipuflow.jit.staging import StagedVectors, StagedWords
from ipuflow.jit.vectors import FLOAT, WORD, Vector
from ipuflow.sim.core.cpu import ELEMENT_MASKS, POINTER, Cpu, Value, is_code
from ipuflow.sim.core.state import UNITS, Context, TileState
from ipuflow.sim.core.watching import Watching, is_outside, may_race, races, window_of
from ipuflow.sim.translate.hot import Left
from ipuflow.sim.translate.regions import Chunk, CodePosition, Half, Region, is_exit
from ipuflow.target import chip, memory
from ipuflow.target.isa.registers import VERTEX_BASE, WORKER_BASE, ZERO

_REPEAT_STATE = ("repeat_count", "repeat_first", "repeat_end")
_COMPARED_AT_ONCE = 16


class _Accesses:
    """The addresses that a chunk uses. They are checked together, as the lanes of one vector."""

    def __init__(self) -> None:
        self.addresses: list[int] = []
        self.sizes: list[int] = []
        self.apart: list[tuple[int, int]] = []  # lanes that must be in different elements

    def add(self, address: int, size: int = 1) -> int:
        lane = next((lane for lane, known in enumerate(self.addresses) if known is address), len(self.addresses))
        if lane == len(self.addresses):
            self.addresses.append(address)
            self.sizes.append(size)
        self.sizes[lane] = max(self.sizes[lane], size)
        return lane

    def faults(self, code: tuple[int, int]) -> Iterator[Vector]:
        """`code` is the start and the size of the elements that hold the running code."""
        if not self.addresses:
            return
        addresses = Vector.of_words(self.addresses)
        sizes = _padded(self.sizes)
        addresses = addresses.take(_padded(range(addresses.lanes)))
        floors = Vector.constant(WORD, [memory.INTERLEAVED if size == 16 else memory.BASE for size in sizes])
        yield (addresses < floors) | (addresses >= memory.END)
        yield (addresses & Vector.constant(WORD, [size - 1 for size in sizes])).differs(0)
        yield addresses - Vector.of_bits(code[0]) < Vector.of_bits(code[1])
        if self.apart:
            interleaved, plain = map(addresses.like, ELEMENT_MASKS)
            elements = addresses & (addresses >= memory.INTERLEAVED).where(interleaved, plain)
            first, second = (elements.take(_padded(lanes)) for lanes in zip(*self.apart, strict=True))
            yield first.equals(second)


def _padded(items: Sequence[int]) -> list[int]:
    """Hosts are best at vectors of four lanes or more, in powers of two."""
    return [*items, *[items[0]] * (max(4, 1 << (len(items) - 1).bit_length()) - len(items))]


class _WatchedAccess(NamedTuple):
    pc: int
    number: int  # among those of its instruction
    address: int
    size: int
    changes: int


@record
class _Findings(Record):
    race: I64


class _SpeculativeCpu(Cpu):
    """A worker during one chunk. Its operands are constants, and its registers are traced values."""

    def __init__(self, arguments: SimpleNamespace, amp_steps: bytes, pc: int, code: tuple[int, int]) -> None:
        self.mode = "worker"
        self.tile = arguments.tile
        self.number = arguments.number
        self.memory = arguments.data
        self.watching = arguments.watching
        self.watched: list[_WatchedAccess] = []
        self.real: Context = arguments.context
        self.staged: dict[str, StagedWords | StagedVectors] = {
            "m": StagedWords(self.real.m),
            "upper": StagedWords(self.real.upper),
            "a": StagedVectors(self.real.a, WORD, 2),
            "chains": StagedVectors(self.real.chains, FLOAT, UNITS),
        }
        self.first_repeat_state = {name: getattr(self.real, name) for name in _REPEAT_STATE}
        self.context = cast(Context, SimpleNamespace(**self.staged, **self.first_repeat_state))
        self.core = cast(Any, SimpleNamespace(amp_steps=amp_steps))
        self.issue = cast(Any, SimpleNamespace(time=self.real.time))
        self.entry_pc = pc
        self.code = code
        self.held: list[tuple[int, Vector]] = []
        self.pointers: dict[int, tuple[int, int, list[int]]] = {}  # by register: its pair's words, and them unpacked
        self.deferred: list[tuple[int, Vector]] = []  # stores that no load has followed yet
        self.overwritten: list[tuple[int, Vector]] = []
        self.accesses = _Accesses()
        self.doubts = 0
        self.doubtful_lanes: dict[int, Vector] = {}  # by their number

    def run(self, issue: tuple[Half, ...]) -> None:
        self.issue.pc = self.entry_pc + issue[-1].offset
        self.issue.lasts = chip.WORKERS
        self.issue.next_pc = self.issue.pc + 4 * len(issue)
        for self.half in issue:
            with self.executing(self.half.form, self.half.word):
                self.perform()
        while self.held:
            register, words = self.held.pop()
            words.store(self.context.a, register)
        self.issue.time += self.issue.lasts

    def settle(self) -> None:
        """Go on only if nothing unusual has happened."""
        for mask in self.accesses.faults(self.code):
            self._doubt(mask)
        for mask in self.doubtful_lanes.values():
            self.doubts |= mask.any()
        watch = self.tile.watch[0]
        windows = [(window_of(watch, access.pc, access.number), access) for access in self.watched]
        for window, access in windows:
            self.doubts |= is_outside(window, access.address, access.size)
        self._take_back_if(self.doubts)
        if self.watching == Watching.EVERYTHING:
            # Only now are the addresses known to be valid. If the interpreter repeats a mark, that does no harm.
            found = local(_Findings)
            for window, access in windows:
                with when(may_race(watch, window, access.size, access.changes)):
                    for at in range(0, access.size, 4):
                        found.race |= races(watch, window, self.number, access.pc, access.address + at, access.changes)
            self._take_back_if(found.race)
        for index, words in self.deferred:
            words.store(self.memory, index)
        for staged in self.staged.values():
            staged.commit()
        for name, first in self.first_repeat_state.items():
            if getattr(self.context, name) is not first:
                setattr(self.real, name, getattr(self.context, name))
        self.real.pc = self.issue.next_pc
        self.real.time = self.issue.time

    def _take_back_if(self, condition: int) -> None:
        with when(condition, rarely=True):
            for index, words in reversed(self.overwritten):
                words.store(self.memory, index)
            finish(Left.INTERPRET)

    def watch(self, address: int, size: int, index: int, stored: Vector | None = None) -> None:
        if self.watching == Watching.EVERYTHING or (self.watching and not self._is_in_frame()):
            changes = self.changes(index, stored)
            self.watched.append(_WatchedAccess(self.issue.pc, self.accesses_made, address & 0xFFFFFFFF, size, changes))
        self.accesses_made += 1

    def _is_in_frame(self) -> bool:
        """Whether the instruction reaches a fixed word of a compiled kernel's constants or spills."""
        if not {"base", "delta", "offset"} <= {operand.name for operand in self.form.operands}:
            return False
        is_fixed = self.field("delta") == ZERO and not self.operand("offset").is_register
        return is_fixed and self.field("base") in (WORKER_BASE, VERTEX_BASE)

    def pause(self) -> None:
        """Only an exit does this, and it has a chunk to itself."""
        finish(Left.EXITED)

    def fault(self, cause: int, detail: int = 0) -> None:
        self.doubts = 1

    def require(self, condition: int, cause: int, detail: int = 0) -> None:
        self.doubts |= condition == 0

    def _doubt(self, condition: Value) -> None:
        if not isinstance(condition, Vector):
            self.doubts |= condition
        elif condition.lanes in self.doubtful_lanes:
            self.doubtful_lanes[condition.lanes] |= condition
        else:
            self.doubtful_lanes[condition.lanes] = condition

    def unusually(self, condition: Value) -> Iterator[None]:
        self._doubt(condition)
        return iter(())

    def unless(self, condition: Vector, usual: Vector, unusual_bits: Callable[[], int]) -> Vector:
        self._doubt(condition)
        return usual

    def jump(self, address: int, is_taken: int) -> None:
        self.doubts |= is_taken & (is_code(address) == 0)
        self.issue.next_pc = choose(is_taken, address, self.issue.next_pc)

    def field(self, name: str) -> int:
        if self.half.address and self.half.address.name == name:
            return self.half.address.unpack(view(self.memory, self.entry_pc + self.half.offset - memory.BASE, U32)[0])
        return super().field(name)

    def read(self, name: str) -> Any:
        is_zero = self.operand(name).kind.startswith("m") and self.field(name) > VERTEX_BASE
        return 0 if is_zero else super().read(name)

    def hold(self, register: int, words: Vector) -> None:
        self.held.append((register, words))

    def read_pointers(self) -> list[int]:
        register = self.field("pointers")
        m = self.context.m
        known = self.pointers.get(register)
        if known and known[0] is m[register] and known[1] is m[register + 1]:
            return list(known[2])
        return super().read_pointers()

    def write_pointers(self, pointers: list[int]) -> None:
        super().write_pointers(pointers)
        register = self.field("pointers")
        m = self.context.m
        if register < VERTEX_BASE - 1:
            self.pointers[register] = m[register], m[register + 1], [pointer & POINTER for pointer in pointers]

    def locate(self, address: int, size: int, is_store: bool = False) -> int:
        self.accesses.add(address, size)
        return (address & POINTER) - memory.BASE  # the machine maps all that this can reach

    def load(self, address: int, size: int) -> Vector:
        self._store_speculatively()
        return super().load(address, size)

    def store(self, address: int, value: Value) -> None:
        words = value if isinstance(value, Vector) else Vector.of_bits(value)
        if self.watching == Watching.EVERYTHING:  # which looks at what a store changes
            self._store_speculatively()
        index = self.locate(address, 4 * words.lanes)
        self.watch(address, 4 * words.lanes, index, words)
        self.deferred.append((index, words))

    def _store_speculatively(self) -> None:
        """Make the deferred stores, and keep what they overwrite.

        The last stores of a chunk are spared this. Reading a fresh page before writing it costs a second page fault.
        """
        for unchecked, words in self.deferred:
            # It must not touch another tile's memory, even for a moment.
            index = smaller(unchecked & 0xFFFFFFFF, memory.SIZE - 4 * words.lanes)
            self.overwritten.append((index, Vector.load(self.memory, index, WORD, words.lanes)))
            words.store(self.memory, index)
        self.deferred.clear()

    def require_apart(self, *addresses: int) -> None:
        self.accesses.apart += itertools.combinations(map(self.accesses.add, addresses), 2)


@cache
def translate(region: Region, amp_steps: bytes, watching: int) -> MachineCode:
    def translated(tile: TileState, context: Context, data: Array[U8], number: int, until: int) -> None:
        arguments = SimpleNamespace(tile=tile, context=context, data=data, number=number, watching=watching)
        with when(tile.watching != watching):
            finish(Left.MISMATCH)
        pc = context.pc
        code = _check_entry(region, context, data)
        blocks = {chunk.start: new_block() for chunk in region}
        leave(f"br label {blocks[region[0].start]}")
        for chunk in region:
            leave("unreachable", blocks[chunk.start])
            _trace_chunk(_SpeculativeCpu(arguments, amp_steps, pc, code), chunk, until, blocks)

    return compile_now(translated)


def _check_entry(region: Region, context: Context, data: Array[U8]) -> tuple[int, int]:
    """Leave unless this is the code that was translated. Returns the start and size of the elements it is in."""
    halves = {half.offset: half for chunk in region for issue in chunk.issues for half in issue}
    pc = context.pc
    body = region[0].start.body
    lowest = min(halves, default=0)
    highest = max(halves, default=0)
    fits = is_code(pc + lowest) & is_code(pc + highest) & ((context.repeat_count != 0) == bool(body))
    if body:
        fits &= (context.repeat_first == pc + body[0]) & (context.repeat_end == pc + body[1])
    with when(fits == 0):
        finish(Left.MISMATCH)
    differs = 0
    for first in range(lowest, highest + 1, 4 * _COMPARED_AT_ONCE):
        found = [halves.get(first + 4 * lane) for lane in range(_COMPARED_AT_ONCE)]
        if any(found):
            masks = [(~half.address.pack(-1) if half.address else -1) if half else 0 for half in found]
            words = Vector.load(data, pc + first - memory.BASE, WORD, _COMPARED_AT_ONCE) & Vector.constant(WORD, masks)
            differs |= words.differs(Vector.constant(WORD, [half.word if half else 0 for half in found])).as_integer()
    with when(differs):
        finish(Left.MISMATCH)
    start = pc + lowest & -memory.ELEMENT
    return start, (pc + highest & -memory.ELEMENT) + memory.ELEMENT - start


def _trace_chunk(cpu: _SpeculativeCpu, chunk: Chunk, until: int, blocks: dict[CodePosition, str]) -> None:
    if not chunk.issues:
        finish(Left.STEP)
        return
    # The interpreter would issue the last instruction if the turn had not ended by then.
    slots = sum(max(half.form.slots for half in issue) for issue in chunk.issues[:-1])
    with when(cpu.issue.time + chip.WORKERS * slots >= until, rarely=True):
        finish(Left.INTERPRET)
    for issue in chunk.issues:
        cpu.run(issue)
    if is_exit(chunk.issues[-1]):
        return
    body = chunk.start.body
    if body and chunk.end == body[1]:
        cpu.context.repeat_count -= 1
        cpu.issue.next_pc = cpu.entry_pc + choose(cpu.context.repeat_count, *body)
    cpu.settle()
    for successor in chunk.successors:
        if successor in blocks:
            with when(cpu.issue.next_pc == cpu.entry_pc + successor.offset):
                leave(f"br label {blocks[successor]}")
    finish(Left.STEP)
