"""Branches, loops, control registers, and starting and stopping workers."""

from collections.abc import Callable
from functools import partial

from ipuflow.formats.watch_tables import HINT_REGISTER
from ipuflow.jit import native, switch, when
from ipuflow.jit.integers import choose
from ipuflow.jit.vectors import WORD, Vector
from ipuflow.sim.core.causes import Cause
from ipuflow.sim.core.cpu import MEANINGS, Cpu, is_code, means
from ipuflow.sim.core.generator import seed
from ipuflow.sim.core.prefetching import leave_trail, prefetch_weights
from ipuflow.sim.core.state import EVEN, ODD, PIPELINE, UNITS, Status, TileState
from ipuflow.sim.core.watching import Watching, take_hint
from ipuflow.sim.core.weights import set_weights
from ipuflow.sim.meanings import exchange
from ipuflow.target import chip, memory
from ipuflow.target.isa.registers import ROUNDING_MODE, VERTEX_BASE, WORKER_BASE, SupervisorCsr, UpperCsr, WorkerCsr

_LIKELY_POINTERS = 2, 3, 4  # a kernel's first arguments

# From a launch to the worker's first issue. It is 12 more than the pipeline explains, to match kernels timed on a C600.
_LAUNCH_CYCLES = PIPELINE + 12


def _jump(cpu: Cpu, address: int, is_taken: int = True) -> None:
    if cpu.mode == "supervisor":
        cpu.issue.lasts = choose(is_taken, PIPELINE, 1)
        # There is no halt instruction. By convention a program ends with this fault.
        with when(is_taken & (address == 0), rarely=True):
            cpu.fence()
            cpu.tile.status = Status.HALTED
            cpu.pause()
        if is_taken is True:
            leave_trail(cpu.core, address)
    cpu.jump(address, is_taken)


def _branch(holds: Callable[[int], bool], cpu: Cpu, test: int, target: int) -> None:
    _jump(cpu, 4 * target, holds(test))


_TESTS: dict[str, Callable[[int], bool]] = {
    "z": lambda test: test == 0,
    "nz": lambda test: test != 0,
    "neg": lambda test: test >> 31 != 0,
    "pos": lambda test: test >> 31 == 0,
}
MEANINGS |= {f"br{name}": partial(_branch, holds) for name, holds in _TESTS.items()}
MEANINGS["bri"] = lambda cpu, target: _jump(cpu, 4 * target)


@means("br")
def _jump_to_register(cpu: Cpu, target: int) -> None:
    if cpu.mode == "supervisor":
        with when(cpu.tile.watching, rarely=True), when(target == cpu.tile.watch[0].return_address):
            cpu.tile.watching = Watching.NOTHING
    _jump(cpu, target)


@means("setzi")
def _set(cpu: Cpu, a: int) -> int:
    if cpu.mode == "supervisor":
        with when(cpu.field("d") == HINT_REGISTER, rarely=True):
            take_hint(cpu.tile, a, cpu.issue.pc)
    return a


@means("brnzdec")
def _count_down(cpu: Cpu, test: int, target: int) -> None:
    _jump(cpu, 4 * target, test != 0)
    cpu.write("test", test - (test != 0))


@means("call")
def _call(cpu: Cpu, target: int) -> None:
    following = cpu.issue.next_pc
    _jump(cpu, 4 * target)
    cpu.write("link", following)


@means("rpt")
def _repeat(cpu: Cpu, count: int, length: int) -> None:
    first = cpu.issue.next_pc
    context = cpu.context
    cpu.require(count <= 0xFFFF, Cause.BAD_OPERAND, count)
    cpu.require(first & 7 == 0, Cause.BAD_IN_REPEAT, cpu.word)
    context.repeat_count = count
    context.repeat_first = first
    context.repeat_end = first + 8 * (length + 1)
    cpu.issue.next_pc = choose(count, first, context.repeat_end)


@means("trap")
def _trap(cpu: Cpu, code: int) -> None:
    cpu.fault(Cause.TRAP, code)


@native
def launch(tile: TileState, worker: int, entry: int, vertex: int, time: int) -> None:
    """Start a worker, numbered from 0. It first issues in its own slot, once the launch at `time` is through."""
    context = tile.contexts[1 + worker]
    context.pc = entry
    context.repeat_count = 0
    context.time = time + _LAUNCH_CYCLES + (worker - time) % chip.WORKERS
    context.m[VERTEX_BASE] = vertex
    context.m[WORKER_BASE] = tile.csr[SupervisorCsr.WORKER0_BASE + worker]
    context.upper[UpperCsr.FP_STS] = 0
    context.upper[UpperCsr.FP_CTL] = tile.csr[SupervisorCsr.FP_ICTL]
    context.upper[UpperCsr.FP_NFMT] = tile.csr[SupervisorCsr.FP_INFMT]
    context.upper[UpperCsr.FP_SCL] = tile.csr[SupervisorCsr.FP_ISCL]
    tile.active |= 1 << worker


def _before_launch(cpu: Cpu, entry: int, vertex: int) -> None:
    cpu.fence()
    cpu.require(is_code(entry), Cause.BAD_PC, entry)
    cpu.require(vertex & 3 == 0, Cause.MISALIGNED, vertex)
    cpu.require(cpu.tile.last_store < cpu.issue.time + PIPELINE, Cause.EXCHANGE_WITH_WORKERS)
    cpu.issue.lasts = PIPELINE
    with when(cpu.tile.watching, rarely=True), when(cpu.tile.active == 0):
        cpu.tile.watch[0].launch += 1
    for address in (entry, *(cpu.context.m[register] for register in _LIKELY_POINTERS)):
        leave_trail(cpu.core, address)


@means("runall")
def _run_all(cpu: Cpu, entry: int, vertex: int, stride: int) -> None:
    _before_launch(cpu, entry, vertex)
    cpu.require(cpu.tile.active == 0, Cause.WORKERS_ACTIVE)
    for worker in range(chip.WORKERS):
        launch(cpu.tile, worker, entry, vertex + 4 * stride * worker, cpu.issue.time)
    cpu.retire()
    cpu.pause()


@means("run")
def _run_one(cpu: Cpu, entry: int, vertex: int, offset: int) -> None:
    _before_launch(cpu, entry, vertex)
    # The supervisor issues in an idle worker's slot, so there is one.
    lowest_idle = (~cpu.tile.active & cpu.tile.active + 1).bit_length() - 1
    launch(cpu.tile, lowest_idle, entry, memory.BASE + vertex + 4 * offset, cpu.issue.time)
    cpu.retire()
    cpu.pause()


def _exit(holds: Callable[[int], bool], cpu: Cpu, test: int) -> None:
    """The worker ends whatever the test says. That only gives a status."""
    cpu.tile.csr[SupervisorCsr.SSR] &= holds(test)
    cpu.tile.active &= ~(1 << cpu.number - 1)
    cpu.pause()


MEANINGS |= {f"exit{name}": partial(_exit, holds) for name, holds in _TESTS.items()}


def _require_modelled_control(cpu: Cpu, value: int) -> None:
    cpu.require(value & ROUNDING_MODE == 0, Cause.UNMODELLED_SETTING, value)


@native
def _command(tile: TileState, bits: int) -> None:
    """A write to CR: clear or set the workers' combined status, and zero the weights."""
    tile.csr[SupervisorCsr.SSR] = tile.csr[SupervisorCsr.SSR] & ~bits & 1 | bits >> 1 & 1
    for index in range(64 if bits & 4 else 0):
        set_weights(tile, index, 0)


_PLAIN = [
    *range(SupervisorCsr.WORKER0_BASE, SupervisorCsr.WORKER5_BASE + 1),
    SupervisorCsr.FP_INFMT,
    SupervisorCsr.FP_ISCL,
    SupervisorCsr.CCCSLOAD,
    SupervisorCsr.DBG_DATA,
]


@means("get")
def _get(cpu: Cpu, csr: int) -> None:
    tile = cpu.tile
    context = cpu.context
    time = cpu.issue.time
    values: dict[int, int] = {WorkerCsr.PC: cpu.issue.pc, WorkerCsr.COUNT_L: time, WorkerCsr.COUNT_U: time >> 32}
    if cpu.mode == "worker":
        values |= {
            WorkerCsr.WSR: cpu.number - 1,
            WorkerCsr.VERTEX_BASE: context.m[VERTEX_BASE],
            WorkerCsr.WORKER_BASE: context.m[WORKER_BASE],
            WorkerCsr.REPEAT_COUNT: context.repeat_count,
            WorkerCsr.REPEAT_FIRST: context.repeat_first,
            WorkerCsr.REPEAT_END: context.repeat_end,
            WorkerCsr.DBG_DATA: tile.csr[SupervisorCsr.DBG_DATA],
        }
    else:
        cpu.fence()
        values |= {number: tile.csr[number] for number in (*_PLAIN, SupervisorCsr.FP_ICTL, *exchange.REGISTERS)}
        values |= {
            SupervisorCsr.TILE_ID: tile.number,
            SupervisorCsr.SSR: tile.csr[SupervisorCsr.SSR],
            SupervisorCsr.CR: 0,
        }
    for case in switch(csr, values):
        if case is None:
            cpu.fault(Cause.UNMODELLED_SETTING, csr)
        else:
            cpu.write("d", values[case])


@means("put")
def _put(cpu: Cpu, csr: int, a: int) -> None:
    if cpu.mode == "worker":
        cpu.require(csr == WorkerCsr.DBG_DATA, Cause.UNMODELLED_SETTING, csr)
        cpu.tile.csr[csr] = a
        return
    cpu.issue.lasts = PIPELINE
    for case in switch(csr, (*_PLAIN, SupervisorCsr.FP_ICTL, SupervisorCsr.CR, *exchange.REGISTERS)):
        if case is None:
            cpu.fault(Cause.UNMODELLED_SETTING, csr)
            continue
        if case == SupervisorCsr.FP_ICTL:
            _require_modelled_control(cpu, a)
        elif case == SupervisorCsr.CR:
            _command(cpu.tile, a)
        elif case == SupervisorCsr.CCCSLOAD:
            prefetch_weights(cpu.tile, a)
        elif case in exchange.REGISTERS:
            exchange.before_put(cpu, case, a)
        cpu.tile.csr[case] = a


@means("uget")
def _get_upper(cpu: Cpu, csr: int) -> int:
    cpu.require(csr <= UpperCsr.FP_SCL, Cause.BAD_OPERAND, csr)
    return choose((csr == UpperCsr.FP_CLR) | (csr == UpperCsr.PRNG_SEED), 0, cpu.context.upper[csr])


@means("uput")
def _put_upper(cpu: Cpu, csr: int, a: Vector) -> None:
    value = a.as_integer()
    upper = cpu.context.upper
    cpu.require(csr <= UpperCsr.FP_SCL, Cause.BAD_OPERAND, csr)
    for case in switch(csr, (UpperCsr.FP_CTL, UpperCsr.FP_CLR, UpperCsr.PRNG_SEED)):
        if case == UpperCsr.FP_CTL:
            _require_modelled_control(cpu, value)
        elif case == UpperCsr.PRNG_SEED:
            seed(cpu.context, value)
        elif case == UpperCsr.FP_CLR:
            upper[UpperCsr.FP_STS] &= ~value
            # A choice of lanes would become a masked store, which some hosts take very long over.
            kept = Vector.of_bits((value >> 3 & 1) - 1)
            for chain in (EVEN, ODD):
                (Vector.load(cpu.context.chains, chain, WORD, UNITS) & kept).store(cpu.context.chains, chain)
    upper[csr] = value
