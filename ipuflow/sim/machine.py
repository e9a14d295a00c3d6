"""A chip's memory and threads: the Python that owns the traced simulator."""

import mmap
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from ipuflow.arrays import Bytes, ceil_div
from ipuflow.faults import ChipError, Stop
from ipuflow.isa.forms import form_of
from ipuflow.isa.registers import SupervisorCsr, UpperCsr, Zone
from ipuflow.sim.barriers import Outcome, settle
from ipuflow.sim.causes import EXPLANATIONS, Cause
from ipuflow.sim.interpreter import run_tiles
from ipuflow.sim.state import LOG_LENGTH, SUPERVISOR, ChipState, Core, Event, HostPage, Status, TileState
from ipuflow.target import amp, chip, fabric, memory, packets
from ipuflow.trace import compiled, pointer_to

# Tiles run at most this far between two looks from Python, so that Ctrl-C and timeouts are prompt.
_ROUND_CYCLES = 100_000
_TILES_PER_THREAD = 32
_JUNK = 0x7FA57EA5  # a NaN as one value or as two, and no address


def _zeros(size: int) -> Bytes:
    """Memory that costs nothing until it is touched."""
    return np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), dtype=np.uint8)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked one inherits no threads."""
    return ThreadPoolExecutor(thread_name_prefix="ipuflow-sim")


def _new_core(amp_flags: amp.Flags) -> Core:
    core = Core()
    for index, operand_type in enumerate(amp.PHASES):
        for value, step in amp.steps(operand_type, amp_flags).items():
            core.amp_steps[64 * index + value] = 8 * step.engines + step.phase
    return core


def _power_on_state() -> TileState:
    """Registers hold junk, so that a missing initialisation shows."""
    tile = TileState(status=Status.HALTED)
    for number in range(1 + chip.WORKERS):
        context = tile.contexts[number]
        for register in range(12):
            context.m[register] = _JUNK
        for register in range(8):
            context.a[register] = _JUNK
        for word in range(4):
            context.upper[UpperCsr.PRNG_0_0 + word] = _JUNK * (1 + word + 4 * number) & 0xFFFFFFFF
        for unit in range(16):
            context.even[unit] = context.odd[unit] = float("nan")
    tile.csr[SupervisorCsr.INCOMING_MUX] = tile.csr[SupervisorCsr.INCOMING_MUXPAIR] = fabric.NEUTRAL
    for element in range(memory.END // memory.ELEMENT):
        tile.stored[element] = -fabric.STORE_SHADOW - 1
    return tile


class Machine:
    """Physical tiles 0 to `count` - 1, all halted at first."""

    def __init__(self, count: int, amp_flags: amp.Flags = ()) -> None:
        self.count = count
        self.memory = _zeros(count * memory.SIZE).reshape(count, memory.SIZE)
        self.tiles = (TileState * count)(*[_power_on_state()] * count)
        logs = _zeros(count * 4 * LOG_LENGTH * np.dtype(Event).itemsize).reshape(count, 4, -1)
        for number, tile in enumerate(self.tiles):
            tile.number, tile.memory = number, pointer_to(self.memory[number])
            for log, space in zip(
                (tile.sends, tile.selects, tile.pair_selects, tile.pointers), logs[number], strict=True
            ):
                log.events = pointer_to(space, Event)
        bus = _zeros(max(count, chip.ROW) * memory.SIZE)
        self.state = ChipState(self.tiles, count, bus=pointer_to(bus), bus_size=len(bus))
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.cores = [_new_core(amp_flags) for _ in range(min(cores, ceil_div(count, _TILES_PER_THREAD)))]
        self.host_buffers: Mapping[int, Bytes] = {}

    @property
    def now(self) -> int:
        return self.state.now

    def start(self, tiles: Iterable[int], address: int) -> None:
        for number in tiles:
            tile = self.tiles[number]
            tile.status, tile.active, tile.credit, tile.row_over = Status.RUNNING, 0, 0, False
            for log in (tile.sends, tile.selects, tile.pair_selects, tile.pointers):
                log.length = log.done = 0
            tile.contexts[SUPERVISOR].pc, tile.contexts[SUPERVISOR].time = address, self.now

    def map_host(self, buffers: Mapping[int, Bytes]) -> None:
        """Let the tiles reach the host's buffers, each from the start of the page with its index."""
        self.host_buffers = dict(buffers)
        ends = [index + ceil_div(len(buffer), packets.PAGE) for index, buffer in buffers.items()]
        pages = np.zeros(max(ends, default=0), dtype=np.dtype(HostPage))
        for (index, buffer), end in zip(buffers.items(), ends, strict=True):
            offsets = np.arange(0, len(buffer), packets.PAGE)
            pages["address"][index:end] = buffer.ctypes.data + offsets
            pages["size"][index:end] = np.minimum(packets.PAGE, len(buffer) - offsets)
        self.state.pages, self.state.page_count = pointer_to(pages, HostPage), len(pages)

    def advance(self) -> Outcome:
        """Do a bounded amount of work. A fault or a deadlock is raised."""
        run, until, threads = compiled(run_tiles), self.now + _ROUND_CYCLES, len(self.cores)
        others = [
            _pool(os.getpid()).submit(run, self.state, self.cores[thread], thread, threads, until)
            for thread in range(1, threads)
        ]
        run(self.state, self.cores[0], 0, threads, until)
        for other in others:
            other.result()
        outcome = Outcome(compiled(settle)(self.state, False))
        if outcome == Outcome.FAULTED:
            stops = [_fault_of(tile) for tile in self.tiles if tile.status == Status.FAULTED]
            raise ChipError(f"the program faulted on {len(stops)} of the simulated tiles", tuple(stops))
        if outcome == Outcome.DEADLOCKED:
            raise self.report("deadlock: no simulated tile can go on")
        return outcome

    def inject(self, number: int, context: int, word: int) -> None:
        """Execute one instruction in an idle worker, and leave its PC alone.

        The interpreter only fetches from memory, so the word is lent a place that the instruction does not use.
        """
        tile = self.tiles[number]
        worker, status = tile.contexts[context], tile.status
        saved = worker.pc, worker.time
        for address in (memory.BASE, memory.INTERLEAVED - 4):
            place = self.memory[number, address - memory.BASE :][:4].view("<u4")
            original, place[0] = place[0], word
            tile.status, worker.pc, worker.time = status, address, 0
            compiled(run_tiles)(self.state, self.cores[0], number, -context, 1)
            place[0], (worker.pc, worker.time) = original, saved
            if tile.status != Status.FAULTED or tile.fault != Cause.CODE_CONFLICT:
                break
        if tile.status == Status.FAULTED:
            raise ChipError("an injected instruction faulted", (_fault_of(tile),))

    def pass_host_barrier(self) -> None:
        compiled(settle)(self.state, True)

    def run_to_halt(self, cycle_limit: int) -> None:
        deadline = self.now + cycle_limit
        while (outcome := self.advance()) != Outcome.HALTED:
            if outcome == Outcome.AT_HOST_BARRIER:
                raise self.report("deadlock: the tiles wait for a host, and there is none")
            if self.now > deadline:
                raise self.report(f"the program is still running after {cycle_limit:,} cycles")

    def report(self, summary: str) -> ChipError:
        """An error that says what each tile is doing."""
        stops = []
        for tile in self.tiles:
            context = (tile.active & -tile.active).bit_length()
            stops.append(Stop(tile.number, context, tile.contexts[context].pc, _activity(tile)))
        return ChipError(summary, tuple(stops))


def _activity(tile: TileState) -> str:
    match tile.status:
        case Status.AT_BARRIER if tile.host_enabled:
            return "waits at a barrier without having ended its host packets"
        case Status.AT_BARRIER:
            return f"waits at a {'chip' if tile.zone == Zone.CHIP else 'host'} barrier"
        case Status.SPENDING_CREDIT:
            return "waits for barriers that it sits out"
        case Status.AWAITING_HOST:
            return "waits for words from the host"
        case Status.HALTED:
            return "has halted"
    return "is running"


def _fault_of(tile: TileState) -> Stop:
    reason = EXPLANATIONS[Cause(tile.fault)].format(tile.fault_detail)
    if tile.fault == Cause.UNMODELLED_INSTRUCTION and (form := form_of(tile.fault_detail)):
        reason += f" ({form.mnemonic})"
    return Stop(tile.number, tile.fault_context, tile.fault_pc, reason, is_cause=True)
