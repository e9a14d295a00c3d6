"""One tile's seven contexts: which runs when, and the cycle on which each instruction issues."""

from ipuflow.jit import native, switch, when
from ipuflow.jit.integers import choose, larger
from ipuflow.sim import meanings
from ipuflow.sim.core.causes import Cause
from ipuflow.sim.core.cpu import Cpu, is_code, peek
from ipuflow.sim.core.issuing import FORMS, form_number, issue_in_worker
from ipuflow.sim.core.state import PIPELINE, SUPERVISOR, Core, Status, TileState
from ipuflow.sim.core.weights import widen_weights
from ipuflow.sim.replay.player import NO_RUN, replay
from ipuflow.sim.replay.weight_loads import is_weight_load, load_weights
from ipuflow.sim.translate.hot import Left, may_translate, run_translated, site_of
from ipuflow.target import chip
from ipuflow.target.isa.forms import BUNDLED, Form, form
from ipuflow.target.isa.registers import Zone

_EXITS = [candidate for candidate in FORMS.values() if candidate.mnemonic.startswith("exit")]
_ALL_WORKERS = (1 << chip.WORKERS) - 1
_AWAIT_WORKERS = form("sync").encode(Zone.WORKERS)

# While the supervisor waits, each worker runs this many cycles at a turn.
_TURN = 12_000
_SHORTEST_TURN = 2 * chip.WORKERS  # in which translated code is worth looking for


@native
def _interpret_worker(tile: TileState, number: int, core: Core, until: int, home: int) -> None:
    """Interpret up to the top of any loop but the one at `home`. A worker issues in every sixth cycle."""
    cpu = Cpu("worker", tile, number, core)
    while cpu.issue.time < until:
        if issue_in_worker(cpu) and cpu.issue.pc != home:
            break
    cpu.pause()


@native
def _exit_if_next(tile: TileState, number: int, core: Core, until: int) -> None:
    """A short way for what ends each of the very many launches of a matrix product."""
    context = tile.contexts[number]
    if context.time < until and is_code(context.pc) and not context.repeat_count | tile.trace_room:
        _trace_exit(Cpu("worker", tile, number, core), peek(tile, context.pc))


def _trace_exit(cpu: Cpu, word: int) -> None:
    for exit_form in _EXITS:
        with when(word & exit_form.mask == exit_form.match), cpu.executing(exit_form, word):
            cpu.perform()


@native
def run_worker(tile: TileState, number: int, core: Core, until: int) -> None:
    """Run a worker until it exits or faults, or to cycle `until`, by replays and translated code where it can."""
    context = tile.contexts[number]
    was_active = tile.active
    while context.time < until and tile.active == was_active and tile.status != Status.FAULTED:
        pc = context.pc
        started = context.time
        stops = until
        home = 0
        left = int(Left.INTERPRET)
        site = first = end = 0
        if until - started > _SHORTEST_TURN and may_translate(tile, context, core):
            lead = replay(tile, number, core, until)
            if lead == 0:
                _exit_if_next(tile, number, core, until)
                continue
            if lead == NO_RUN:
                site = site_of(tile, pc)
                left = run_translated(tile, number, core, site, until)
            else:
                stops = min(until, started + lead)
        if left == Left.EXITED:
            return
        if left == Left.STEP:
            stops = min(until, context.time + 1)
        elif left == Left.MISMATCH:
            home = pc
            if context.repeat_count:
                first = context.repeat_first
                end = context.repeat_end
        _interpret_worker(tile, number, core, stops, home)
        if left == Left.MISMATCH:
            core.heat[site] += context.time - started
            if core.heat[site] >= core.translations[0].warm and not core.hot_pc:
                core.hot_pc = pc
                core.hot_tile = tile.number
                core.hot_site = site
                core.hot_repeat_first = first
                core.hot_repeat_end = end
                core.hot_watching = tile.watching


def _await_operands(cpu: Cpu, issued: Form, until: int) -> None:
    ready = cpu.issue.time
    for operand in issued.operands:
        if operand.is_register and operand.reads:
            ready = larger(ready, cpu.tile.ready[cpu.field(operand.name)])
    if issued.mnemonic == "put":  # the time of a put to a base register includes this wait
        first, second = (cpu.field("csr") == base for base in meanings.exchange.BASES)
        ready = choose(first | second, cpu.issue.time, ready)
    cpu.issue.time = ready
    with when(ready >= until):
        cpu.pause()


def _dispatch_supervisor(cpu: Cpu, number: int, word: int, until: int) -> None:
    forms = {key: candidate for key, candidate in FORMS.items() if candidate.runs_in("supervisor")}
    for case in switch(number, forms):
        if case is None:
            cpu.fault(Cause.BAD_INSTRUCTION, word)
            continue
        with cpu.executing(forms[case], word):
            if cpu.form.can_bundle:
                cpu.require(word & BUNDLED == 0, Cause.BAD_INSTRUCTION, word)
            _await_operands(cpu, cpu.form, until)
            cpu.trace(word)
            cpu.perform()
            for operand in cpu.form.operands:
                if operand.writes:
                    written = cpu.field(operand.name)
                    cpu.tile.ready[written] = choose(written < 12, cpu.issue.time + PIPELINE, 0)


@native
def _run_supervisor(tile: TileState, core: Core, until: int) -> None:
    """Runs until it must wait, or launches a worker."""
    cpu = Cpu("supervisor", tile, SUPERVISOR, core)
    while cpu.issue.time < until:
        word = cpu.fetch(cpu.issue.pc)
        loads = 0
        if is_weight_load(word) and may_translate(tile, cpu.context, core):
            loads = load_weights(tile, cpu.issue.pc, until - cpu.issue.time)
        if loads:
            cpu.issue.pc += 4 * loads
            cpu.issue.time += loads
        else:
            cpu.issue.next_pc = cpu.issue.pc + 4
            cpu.issue.lasts = 1
            _dispatch_supervisor(cpu, form_number(core, word), word, until)
            cpu.retire()
    cpu.pause()


@native
def _run_workers(tile: TileState, core: Core, until: int) -> int:
    """Returns when the last of those that exited did so."""
    last_exit = 0
    if tile.widened < 0:
        widen_weights(tile, -tile.widened)
    for worker in range(chip.WORKERS):
        if tile.active >> worker & 1 and tile.contexts[1 + worker].time < until and tile.status != Status.FAULTED:
            _exit_if_next(tile, 1 + worker, core, until)
            if tile.active >> worker & 1:
                run_worker(tile, 1 + worker, core, until)
            if not tile.active >> worker & 1:
                last_exit = max(last_exit, tile.contexts[1 + worker].time)
    return last_exit


@native
def _run_to_first_exit(tile: TileState, core: Core) -> None:
    """Six workers leave the supervisor no cycle, until the next turn of the first that exits.

    Those that reach an exit later than that do it again when its time has come.
    """
    supervisor = tile.contexts[SUPERVISOR]
    _run_workers(tile, core, supervisor.time + _TURN)
    if tile.status == Status.RUNNING:
        earliest = tile.contexts[1].time
        for number in range(2, 1 + chip.WORKERS):
            earliest = min(earliest, tile.contexts[number].time)
        supervisor.time = earliest if tile.active == _ALL_WORKERS else earliest + chip.WORKERS
        for worker in range(chip.WORKERS):
            if tile.contexts[1 + worker].time >= supervisor.time:
                tile.active |= 1 << worker


@native
def run_tile(tile: TileState, core: Core, until: int) -> None:
    """Run a tile until it must wait for the others, or reaches cycle `until`."""
    supervisor = tile.contexts[SUPERVISOR]
    while tile.status == Status.RUNNING and supervisor.time < until:
        if not tile.active:
            _run_supervisor(tile, core, until)
        elif is_code(supervisor.pc) and peek(tile, supervisor.pc) == _AWAIT_WORKERS:
            last_exit = _run_workers(tile, core, supervisor.time + _TURN)
            supervisor.time = supervisor.time + _TURN if tile.active else max(supervisor.time, last_exit)
        elif tile.active == _ALL_WORKERS:
            _run_to_first_exit(tile, core)
        else:
            # Cycle by cycle: the supervisor issues only in the slots that no worker owns.
            owned = tile.active >> supervisor.time % chip.WORKERS & 1
            _run_workers(tile, core, supervisor.time + 1)
            if owned:
                supervisor.time += 1
            elif tile.status == Status.RUNNING:
                _run_supervisor(tile, core, supervisor.time + 1)
    if tile.active and tile.status != Status.RUNNING:
        _run_workers(tile, core, until)
