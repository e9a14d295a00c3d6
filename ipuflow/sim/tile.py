"""One tile, for testing a kernel."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ipuflow.asm.assembler import assemble
from ipuflow.asm.disassembler import text_or_data
from ipuflow.asm.includes import on_disk
from ipuflow.base.arguments import path_of, whole_number, word
from ipuflow.base.arrays import AnyArray
from ipuflow.base.errors import Error
from ipuflow.base.files import decode_text, read_view
from ipuflow.base.text import printable
from ipuflow.driver.faults import ChipError
from ipuflow.elf.link import Image, link
from ipuflow.elf.objects import UNDEFINED, ObjectFile
from ipuflow.elf.read import read_object
from ipuflow.elf.structures import kind_of
from ipuflow.formats import error_codes
from ipuflow.formats.watch_tables import FIRST_ARGUMENT, MOST_ARGUMENTS, REGISTER_ARGUMENTS, stack_offset
from ipuflow.jit import pointer_to
from ipuflow.sim.core.state import SUPERVISOR, Issued
from ipuflow.sim.core.watching import add_argument, begin_call
from ipuflow.sim.core.weights import set_weights
from ipuflow.sim.machine import Machine
from ipuflow.target import chip, memory
from ipuflow.target.isa.forms import BUNDLED
from ipuflow.target.isa.registers import STACK, SupervisorCsr

# Source text, or the bytes or path of a source file or an ELF object.
Code: TypeAlias = str | bytes | os.PathLike[str] | ObjectFile

_TRACE_LENGTH = 1_000_000
_CYCLE_LIMIT = 200_000_000
_CODE = range(memory.LOAD_BASE, 0x58000)
_DATA = range(0x5A000, 0x60000)
_WORKER_BASES = 0x580E0
_SCRATCH_SIZE = 0x100
_STACK_TOP = _DATA.start
_ANY_WEIGHTS = range(-(2**63), 2**64)

_CALLER = f"""
.supervisor
.globl __caller
__caller:
    call $lr, {{symbol}}
    br $mzero
.section .text.{error_codes.ROUTINE}
.worker
.weak {error_codes.ROUTINE}
{error_codes.ROUTINE}:
    trap 0
"""
_LAUNCHER = """
.supervisor
.globl __caller
__caller:
    setzi $m0, {symbol}
    run $m0, $m2, 0
    sync 2
    br $mzero
"""


class Traced(NamedTuple):
    cycle: int  # from the start of the run
    context: int  # 0 is the supervisor, and 1 to 6 are the workers
    pc: int
    symbol: str | None
    text: str

    def __str__(self) -> str:
        who = f"worker {self.context - 1}" if self.context else "supervisor"
        return f"{self.cycle:>8}  {who:<10}  {self.pc:#x}  {self.symbol or '':<24}  {self.text}"


class Tile:
    """Code is linked from 0x4c010 up, with its stacks and data from 0x58000. From 0x60000, memory is the caller's.

    With `trace=True`, `trace` lists the first million instructions of the latest run, even if that faulted.
    With `strict_reads=True`, a run that has read memory which was never written raises an error.
    """

    def __init__(self, trace: bool = False, strict_reads: bool = False) -> None:
        self._machine = Machine(1, strict_reads=strict_reads)
        self._number = 0
        self._watches_assembly = True
        self._issued = np.zeros(_TRACE_LENGTH if trace else 0, np.dtype(Issued))
        self._machine.tiles[0].trace = pointer_to(self._issued, Issued)
        self._machine.tiles[0].trace_room = len(self._issued)
        self.trace: list[Traced] = []

    @classmethod
    def _within(cls, machine: Machine, number: int) -> "Tile":
        tile = cls.__new__(cls)
        tile._machine = machine
        tile._number = number
        tile._watches_assembly = False
        tile._issued = np.zeros(0, np.dtype(Issued))
        tile.trace = []
        return tile

    def read(self, address: int, size: int) -> bytes:
        return self._machine.memory[self._number, _span(address, size)].tobytes()

    def write(self, address: int, data: bytes | bytearray | memoryview | np.ndarray) -> None:
        raw = _bytes_of(data)
        self._machine.write(
            self._number, memory.BASE + _span(address, len(raw)).start, np.frombuffer(raw, dtype=np.uint8)
        )

    def set_weights(self, words: Iterable[int]) -> None:
        """Fill the matrix unit's 64-bit weight words, from the first."""
        listed = [whole_number("a word of weights", value, _ANY_WEIGHTS, in_hex=True) for value in words]
        if len(listed) > 64:
            raise Error(f"the matrix unit holds 64 words of weights, not {len(listed)}")
        for index, value in enumerate(listed):
            set_weights(self._machine.tiles[self._number], index, value)

    def run_worker(self, source: Code, entry: str = "entry", vertex_base: int = 0x90000) -> int:
        """Run one worker from `entry` until it exits. Returns the cycles taken, the launch included."""
        if (vertex_base := word("vertex_base", vertex_base)) % 4:
            raise Error(f"vertex_base must be a multiple of 4, not {vertex_base:#x}")
        return self._run(source, _LAUNCHER, entry, [vertex_base - memory.BASE])

    def call(self, source_or_object: Code, symbol: str, *args: int | np.float32) -> int:
        """Call a supervisor routine, and return its cycles. It is an error if two of its workers race.

        It takes up to 32 arguments. Eight are in $m2 to $m9, and the rest in the words below `$sp`, going down.
        """
        return self._call_with_extents(source_or_object, symbol, args, ())

    def _call_with_extents(self, code: Code, symbol: str, args: Sequence[object], extents: Sequence[int]) -> int:
        """`extents` are the bytes of each argument, which a compiled kernel may not go outside."""
        if len(args) > MOST_ARGUMENTS:
            raise Error(f"a routine takes at most {MOST_ARGUMENTS} arguments, not {len(args)}")
        return self._run(code, _CALLER, symbol, [_argument(argument) for argument in args], extents)

    def _run(self, code: Code, harness: str, symbol: str, arguments: Sequence[int], extents: Sequence[int] = ()) -> int:
        obj = _object_of(code)
        if symbol not in (names := [entry.name for entry in obj.symbols if entry.name and entry.section != UNDEFINED]):
            raise Error(f'{obj.name} has no label "{symbol}" to enter; it has {", ".join(names[:8]) or "none"}')
        exposed = tuple(replace(entry, binding="global") if entry.name == symbol else entry for entry in obj.symbols)
        caller = assemble(harness.format(symbol=symbol), "the call")
        image = link([caller, replace(obj, symbols=exposed)], [_CODE], "__caller", data_regions=[_DATA])
        for segment in image.segments:
            self.write(segment.address, segment.data)

        state = self._machine.tiles[self._number]
        started = self._machine.now
        for worker in range(chip.WORKERS):
            state.csr[SupervisorCsr.WORKER0_BASE + worker] = _WORKER_BASES + _SCRATCH_SIZE * worker
        for register, value in [(STACK, _STACK_TOP), *enumerate(arguments[:REGISTER_ARGUMENTS], FIRST_ARGUMENT)]:
            state.contexts[SUPERVISOR].m[register] = value & 0xFFFFFFFF
        for number in range(REGISTER_ARGUMENTS, len(arguments)):
            self.write(_STACK_TOP + stack_offset(number), np.array(arguments[number] & 0xFFFFFFFF, np.uint32))
        self._machine.start([self._number], image.entry)
        if extents or (harness is _CALLER and self._watches_assembly):
            begin_call(state, 0)
            for extent in extents:
                add_argument(state, extent)
        try:
            self._machine.run_to_halt(_CYCLE_LIMIT)
        except ChipError as error:
            stops = tuple(replace(stop, symbol=image.name_of(stop.pc or 0)) for stop in error.stops)
            raise ChipError(error.summary, stops) from None
        finally:
            self.trace = _describe(self._issued[: state.trace_length], image, started)
            state.trace_length = 0
            for _, text in self._machine.printed():
                print(printable(text), end="", flush=True)
        return int(state.contexts[SUPERVISOR].time - started)


def _bytes_of(data: Any) -> bytes:
    if isinstance(data, np.ndarray | np.generic) and not data.dtype.hasobject:
        return np.asarray(data, data.dtype.newbyteorder("<")).tobytes()
    try:
        return memoryview(data).tobytes()
    except TypeError:
        fix = "say how wide its elements are, as in np.array(data, np.uint32)"
        raise Error(f"a tile is written with bytes or an array, not with {data!r:.40}; {fix}") from None


def _argument(value: object) -> int:
    if isinstance(value, np.float32):
        return int(value.view(np.uint32))
    return word("an argument that is no np.float32", value)


def _object_of(code: Code) -> ObjectFile:
    if isinstance(code, ObjectFile):
        return code
    if isinstance(code, str):
        if re.fullmatch(r"[\w./-]+\.[Sso]", code):
            raise Error(f'a str is taken as source text; to read a file, give Path("{code}")')
        return assemble(code, includes=on_disk([]))
    if isinstance(code, bytes):
        data = code
        name = "<object>"
    else:
        path = path_of("code that is neither text nor bytes", code, "if it is an artifact, give its .compute()")
        data = bytes(read_view(path))
        name = str(path)
    return read_object(data, name) if kind_of(data) else assemble(decode_text(data, name), name, on_disk([]))


def _describe(issued: AnyArray, image: Image, started: int) -> list[Traced]:
    @cache
    def named(is_worker: bool, pc: int, word: int, partner: int) -> tuple[str | None, str]:
        words = [word, partner] if is_worker and word & BUNDLED else [word]
        return image.name_of(pc), text_or_data(words, "worker" if is_worker else "supervisor")

    # An instruction that had to wait for the fabric was recorded twice.
    entries = np.unique(issued).tolist()
    return [
        Traced(time - started, context, pc, *named(context > 0, pc, *words)) for time, context, pc, *words in entries
    ]


def _span(address: int, size: int) -> slice:
    address = whole_number("an address", address)
    size = whole_number("a size", size)
    if size < 0 or not memory.BASE <= address <= memory.END - size:
        raise Error(f"{size} bytes at {address:#x} do not lie in a tile's memory, {memory.BASE:#x}..{memory.END:#x}")
    return slice(address - memory.BASE, address - memory.BASE + size)
