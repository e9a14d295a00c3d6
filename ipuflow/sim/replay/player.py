"""Finding the run that a worker is about to make, or recording it, and then making it."""

import ctypes

from ipuflow.jit import U32, Array, native, pointer_to
from ipuflow.jit.integers import choose
from ipuflow.jit.records import bytes_of, prefetch, view
from ipuflow.jit.vectors import WORD, Vector
from ipuflow.sim.core.cpu import peek
from ipuflow.sim.core.matrix_runs import (
    BUFFER_BYTES,
    MOST_CODE,
    MOST_COPIES,
    MOST_GUARDS,
    MOST_RUNS,
    MOST_STEPS,
    REGISTERS,
    ROOM,
    SLOTS,
    Guard,
    IntegerState,
    MatrixRun,
    MatrixRuns,
    StridedCopy,
    WordCopy,
)
from ipuflow.sim.core.state import SITES, Context, Core, TileState
from ipuflow.sim.power import zeros
from ipuflow.sim.replay.arithmetic import compute_rounds
from ipuflow.sim.replay.moves import at_place, make_moves
from ipuflow.sim.replay.recorder import has_same_code, record_run
from ipuflow.sim.translate.hot import SCRAMBLERS, site_of
from ipuflow.target.isa.registers import Condition, UpperCsr

NO_RUN = -1

_TRAPS = int(~Condition(0))
_RUN_BYTES = ctypes.sizeof(MatrixRun)
_MOST_PROBES = 12
_LONGEST_REST = 1024  # visits to a site, before it is tried again


def new_matrix_runs() -> MatrixRuns:
    def array(item: type, count: int) -> object:
        return pointer_to(zeros(count * ctypes.sizeof(item)), item)

    return MatrixRuns(
        slots=array(ctypes.c_uint32, SLOTS),
        runs=array(MatrixRun, MOST_RUNS),
        moves=array(StridedCopy, ROOM),
        guards=array(Guard, ROOM),
        code=array(ctypes.c_uint32, ROOM),
        buffer=array(ctypes.c_uint8, BUFFER_BYTES),
        inputs=array(WordCopy, MOST_COPIES),
        partials=array(WordCopy, MOST_COPIES),
        stores=array(WordCopy, MOST_COPIES),
        sources=array(ctypes.c_uint32, MOST_STEPS),
    )


@native
def replay(tile: TileState, number: int, core: Core, until: int) -> int:
    """Returns 0 if the worker has made a run, or the cycles to interpret before it can, or else NO_RUN."""
    context = tile.contexts[number]
    runs = core.matrix_runs
    if context.upper[UpperCsr.FP_CTL] & _TRAPS:
        return NO_RUN
    index = runs.runs[runs.latest].next
    if not (index and _holds(tile, number, core, runs.runs[index])):
        index = _find(tile, number, core, until - context.time)
        if not index:
            return NO_RUN
        runs.runs[runs.latest].next = index
    runs.latest = index
    run = runs.runs[index]
    if run.lead:
        return run.lead
    if context.time + run.cycles > until:
        return NO_RUN
    upcoming = runs.runs[run.next]
    if upcoming.lead:
        upcoming = runs.runs[upcoming.next]
    for offset in range(0, _RUN_BYTES, 64):
        prefetch(bytes_of(runs.runs[upcoming.next]), offset)
    Vector.load(context.a, 0, WORD, 8).store(runs.buffer, REGISTERS)
    make_moves(runs, tile.memory, run.first_gather, run.first_round)
    compute_rounds(tile, number, core, run, runs.moves[upcoming.most_rounds])
    _set_registers(tile, context, runs, run)
    make_moves(runs, tile.memory, run.first_store, run.end_store)
    runs.replayed += 1
    return 0


def _mixed(key: int, value: int) -> int:
    product = (key ^ value) * 0x9E3779B97F4A7C15
    return product ^ product >> 32


@native
def _holds(tile: TileState, number: int, core: Core, run: MatrixRun) -> bool:
    context = tile.contexts[number]
    if run.worker != number or not _is_at_start(context, run.before):
        return False
    if ((_registers(context.m) ^ _registers(run.before.m)) & _registers(run.before.counted)).differs(0).any():
        return False
    guards = core.matrix_runs.guards
    for index in range(run.first_guard, run.end_guard):
        if peek(tile, guards[index].address) != guards[index].word:
            return False
    return has_same_code(tile, core, run)


@native
def _find(tile: TileState, number: int, core: Core, cycles: int) -> int:
    """The index of a run that holds, or 0.

    What a run depends on is only known once it is recorded. So each run that does not hold says where to look next: at
    a hash of the present values of all that it depends on.
    """
    runs = core.matrix_runs
    context = tile.contexts[number]
    site = site_of(tile, context.pc)
    resting = site + number & SITES - 1
    if core.resting[resting]:
        core.resting[resting] -= 1
        return 0
    key = _mixed(context.pc << 32 | context.repeat_count << 16 | site << 3, number)
    slot = 0
    for _ in range(_MOST_PROBES):
        slot = key >> 8 & SLOTS - 1
        index = runs.slots[slot]
        if not index:
            break
        run = runs.runs[index]
        if _holds(tile, number, core, run):
            return index
        scrambled = _registers(context.m) * Vector.constant(WORD, SCRAMBLERS)
        key = _mixed(key, (_registers(run.before.counted) & scrambled).total() + 1)
        for position in range(run.first_guard, run.end_guard):
            key = _mixed(key, peek(tile, runs.guards[position].address))
    index = _record(tile, number, core, cycles)
    if index:
        runs.slots[slot] = index
        core.rest[resting] = 0
    else:  # each time that there is no run, the place is left alone for twice as long
        core.resting[resting] = core.rest[resting]
        core.rest[resting] = min(2 * core.rest[resting] + 1, _LONGEST_REST)
    return index


def _registers(m: Array[U32]) -> Vector:
    return Vector.load(m, 0, WORD, 16)


def _is_at_start(context: Context, before: IntegerState) -> bool:
    has_same_body = (context.repeat_first == before.repeat_first) & (context.repeat_end == before.repeat_end)
    has_same_loop = (context.repeat_count == before.repeat_count) & ((before.repeat_count == 0) | has_same_body)
    return (context.pc == before.pc) & has_same_loop


@native
def _record(tile: TileState, number: int, core: Core, cycles: int) -> int:
    runs = core.matrix_runs
    most_used = max(runs.move_count + 4 * MOST_COPIES, runs.guard_count + MOST_GUARDS, runs.code_count + MOST_CODE)
    if most_used > ROOM or runs.run_count + 1 == MOST_RUNS:
        for index in range(SLOTS):
            runs.slots[index] = 0
        runs.runs[0].next = 0
        runs.latest = runs.run_count = runs.move_count = runs.guard_count = runs.code_count = 0
    if not record_run(tile, number, core, runs.runs[runs.run_count + 1], cycles):
        return 0
    runs.run_count += 1
    return runs.run_count


def _set_registers(tile: TileState, context: Context, runs: MatrixRuns, run: MatrixRun) -> None:
    after = run.after
    for register in range(8):
        words: Array[U32] = view(at_place(runs, tile.memory, run.a[register]), 0, U32)
        context.a[register] = words[0]
    # A choice of lanes would become a masked store, which some hosts take very long over.
    changes = (_registers(after.m) ^ _registers(context.m)) & _registers(after.counted)
    (_registers(context.m) ^ changes).store(context.m, 0)
    context.pc = after.pc
    context.time += run.cycles
    context.repeat_count = after.repeat_count
    context.repeat_first = choose(after.repeat_end, after.repeat_first, context.repeat_first)
    context.repeat_end = choose(after.repeat_end, after.repeat_end, context.repeat_end)
