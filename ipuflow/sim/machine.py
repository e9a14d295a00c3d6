"""A chip's memory and threads: the Python that owns the traced simulator."""

import ctypes
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from ipuflow.base.arrays import Bytes, ceil_div
from ipuflow.driver.faults import ChipError, Stop
from ipuflow.jit import compiled, pointer_to
from ipuflow.sim import reports
from ipuflow.sim.core.causes import Cause
from ipuflow.sim.core.state import SUPERVISOR, ChipState, Core, HostPage, Row, Status
from ipuflow.sim.core.watching import Watching
from ipuflow.sim.fabric.barriers import Outcome
from ipuflow.sim.power import Silicon, zeros
from ipuflow.sim.replay.player import new_matrix_runs
from ipuflow.sim.rounds import BATCH, ThreadRole, run_chip
from ipuflow.sim.translations import WARM, Translator
from ipuflow.sim.watch_reports import printed_by
from ipuflow.target import amp, chip, memory, packets

# Tiles run at most this far between two looks from Python, so that Ctrl-C and timeouts are prompt.
_ROUND_CYCLES = 100_000
_TILES_PER_THREAD = 128


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked one inherits no threads."""
    return ThreadPoolExecutor(thread_name_prefix="ipuflow-sim")


def _new_core(amp_flags: amp.Flags, translator: Translator) -> Core:
    core = Core(translations=ctypes.pointer(translator.table), matrix_runs=new_matrix_runs())
    for index, operand_type in enumerate(amp.PHASES):
        for value, step in amp.steps(operand_type, amp_flags).items():
            core.amp_steps[64 * index + value] = 8 * step.engines + step.phase
    return core


class Machine:
    """Physical tiles 0 to `count` - 1, all halted at first. `warm` is the `Translator`'s."""

    def __init__(self, count: int, amp_flags: amp.Flags = (), strict_reads: bool = False, warm: int = WARM) -> None:
        self.count = count
        self.strict_reads = strict_reads
        self._silicon = Silicon(count, strict_reads)
        self.memory = self._silicon.memory
        self.tiles = self._silicon.tiles
        bus = zeros(max(count, chip.ROW) * memory.SIZE)
        self.state = ChipState(self.tiles, count, bus=pointer_to(bus), bus_size=len(bus))
        self.state.batches = self.state.next_batch = ceil_div(count, BATCH)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        threads = min(cores, ceil_div(count, _TILES_PER_THREAD))
        self.translator = Translator(warm)
        self.cores = [_new_core(amp_flags, self.translator) for _ in range(threads)]
        self.host_buffers: Mapping[int, Bytes] = {}

    @property
    def now(self) -> int:
        return self.state.now

    def write(self, tiles: int | slice, address: int, data: Bytes) -> None:
        """Put bytes in the memory of some tiles, from outside."""
        first = address - memory.BASE
        end = address - memory.BASE + len(data)
        self.memory[tiles, first:end] = data
        if self.strict_reads:
            self._silicon.written[tiles, first // 4 : ceil_div(end, 4)] = True

    def unwritten_reads(self) -> tuple[Stop, ...]:
        """With `strict_reads`, each instruction's first read of unwritten memory since this was last called."""
        stops = tuple(stop for tile in self.tiles for stop in reports.suspects_of(tile)) if self.strict_reads else ()
        for stop in stops:
            self.tiles[stop.physical_tile].suspect_count = 0
        return stops

    def printed(self) -> list[tuple[int, str]]:
        """The physical tile and the text of each print that kernels have made since this was last called."""
        prints = []
        for number in np.flatnonzero(self._silicon.printed_counts).tolist():
            prints += [(number, text) for text in printed_by(self.tiles[number], self.memory[number])]
            self.tiles[number].printed_count = 0
        return prints

    def start(self, tiles: Iterable[int], address: int) -> None:
        for number in tiles:
            tile = self.tiles[number]
            tile.status = Status.RUNNING
            tile.active = 0
            tile.credit = 0
            tile.watching = Watching.NOTHING
            tile.row = Row.NONE
            tile.row_over = False
            tile.sends.length = tile.pair_selects.length = 0
            tile.contexts[SUPERVISOR].pc = address
            tile.contexts[SUPERVISOR].time = self.now

    def map_host(self, buffers: Mapping[int, Bytes]) -> None:
        """Let the tiles reach the host's buffers, each from the start of the page with its index."""
        self.host_buffers = dict(buffers)
        ends = [index + ceil_div(len(buffer), packets.PAGE) for index, buffer in buffers.items()]
        pages = np.zeros(max(ends, default=0), dtype=np.dtype(HostPage))
        for (index, buffer), end in zip(buffers.items(), ends, strict=True):
            offsets = np.arange(0, len(buffer), packets.PAGE)
            pages["address"][index:end] = buffer.ctypes.data + offsets
            pages["size"][index:end] = np.minimum(packets.PAGE, len(buffer) - offsets)
        self.state.pages = pointer_to(pages, HostPage)
        self.state.page_count = len(pages)

    def advance(self) -> Outcome:
        """Do a bounded amount of work. A fault or a deadlock is raised."""
        self.state.until = self.now + _ROUND_CYCLES
        while (outcome := self._run_threads()) == Outcome.INTERRUPTED:
            for core in self.cores:
                if core.hot_pc:
                    self.translator.serve(core, self.memory, self.now)
        if outcome == Outcome.FAULTED:
            faulted = (tile for tile in self.tiles if tile.status == Status.FAULTED)
            stops = tuple(reports.fault_of(tile, self.memory[tile.number]) for tile in faulted)
            raise ChipError(f"the program faulted on {len(stops)} of the simulated tiles", stops)
        if outcome == Outcome.DEADLOCKED:
            raise self.report(reports.why_deadlocked(list(self.tiles)))
        return outcome

    def _run_threads(self) -> Outcome:
        run = compiled(run_chip)
        state = self.state
        state.is_over = state.is_interrupted = False
        helpers = []
        try:
            for core in self.cores[1:]:
                helpers.append(_pool(os.getpid()).submit(run, state, core, ThreadRole.HELP, 0, 0))
            return Outcome(run(state, self.cores[0], ThreadRole.LEAD, 0, 0))
        finally:
            state.is_over = True
            for helper in helpers:
                if not helper.cancel():
                    helper.result()

    def inject(self, number: int, context: int, word: int) -> None:
        """Execute one instruction in an idle worker, and leave its PC alone.

        The interpreter only fetches from memory, so the word is lent a place that the instruction does not use.
        """
        tile = self.tiles[number]
        worker = tile.contexts[context]
        status = tile.status
        saved = worker.pc, worker.time, tile.watching
        for address in (memory.BASE, memory.INTERLEAVED - 4):
            place = self.memory[number, address - memory.BASE :][:4].view("<u4")
            original = place[0]
            place[0] = word
            tile.status = status
            worker.pc = address
            worker.time = 0
            tile.watching = Watching.NOTHING
            compiled(run_chip)(self.state, self.cores[0], ThreadRole.STEP_WORKER, number, context)
            place[0] = original
            worker.pc, worker.time, tile.watching = saved
            if tile.status != Status.FAULTED or tile.fault != Cause.CODE_CONFLICT:
                break
        if tile.status == Status.FAULTED:
            raise ChipError("an injected instruction faulted", (reports.fault_of(tile, self.memory[number]),))

    def pass_host_barrier(self) -> None:
        compiled(run_chip)(self.state, self.cores[0], ThreadRole.PASS_HOST_BARRIER, 0, 0)

    def run_to_halt(self, cycle_limit: int) -> None:
        deadline = self.now + cycle_limit
        while (outcome := self.advance()) != Outcome.HALTED:
            if outcome == Outcome.AT_HOST_BARRIER:
                raise self.report("deadlock: the tiles wait for a host, and there is none")
            if self.now > deadline:
                raise self.report(f"the program is still running after {cycle_limit:,} cycles")
        if stops := self.unwritten_reads():
            raise ChipError("the program read memory that was never written", stops)

    def report(self, summary: str) -> ChipError:
        """An error that says what each tile is doing."""
        return ChipError(summary, tuple(map(reports.activity_of, self.tiles)))
