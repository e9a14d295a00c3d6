"""One tile's seven contexts: fetching, decoding, and the cycle on which each instruction issues."""

import operator
from collections import defaultdict
from functools import reduce

from ipuflow.jit import finish, native, switch, when
from ipuflow.jit.integers import choose, larger
from ipuflow.sim import meanings
from ipuflow.sim.core.causes import Cause
from ipuflow.sim.core.cpu import Cpu, is_code, peek
from ipuflow.sim.core.state import DECODED_WORDS, PIPELINE, SUPERVISOR, Core, Status, TileState
from ipuflow.sim.core.weights import widen_weights
from ipuflow.sim.translate.hot import Left, may_translate, run_translated, site_of
from ipuflow.target import chip
from ipuflow.target.isa.forms import BUNDLED, Form, all_forms, form
from ipuflow.target.isa.registers import Zone

_INVALID = 0  # in place of a form's number
_FORMS = dict(enumerate(sorted(all_forms(), key=lambda candidate: candidate.is_aux), 1))
_FIRST_AUX = min(number for number, candidate in _FORMS.items() if candidate.is_aux)
_ALL_WORKERS = (1 << chip.WORKERS) - 1
_AWAIT_WORKERS = form("sync").encode(Zone.WORKERS)

# While the supervisor waits, each worker runs this many cycles at a turn.
_TURN = 12_000
_SHORTEST_TURN = 2 * chip.WORKERS  # in which translated code is worth looking for


def _trace_decoder(word: int, numbers: list[int], known: int) -> None:
    """A tree of switches, each on the bits that all the forms that are left care about."""
    masks = [_FORMS[number].mask for number in numbers]
    shared = reduce(operator.and_, masks) & ~known
    if len(numbers) == 1 or not shared:
        for number, mask in zip(numbers, masks, strict=True):
            with when(word & mask == _FORMS[number].match):
                finish(number)
        return
    groups = defaultdict(list)
    for number in numbers:
        groups[_FORMS[number].match & shared].append(number)
    for match in switch(word & shared, groups):
        if match is not None:
            _trace_decoder(word, groups[match], known | shared)


@native
def _decode(word: int) -> int:
    _trace_decoder(word, list(_FORMS), 0)
    return _INVALID


def _form_number(core: Core, word: int) -> int:
    slot = word * 0x9E3779B1 >> 24 & DECODED_WORDS - 1
    with when(core.decoded[slot] >> 16 != word, rarely=True):
        core.decoded[slot] = word << 16 | _decode(word)
    return core.decoded[slot] & 0xFFFF


def _dispatch_worker(cpu: Cpu, number: int, word: int, aux: bool) -> None:
    forms = {
        key: candidate for key, candidate in _FORMS.items() if candidate.runs_in("worker") and candidate.is_aux == aux
    }
    for case in switch(number, forms):
        if case is None:
            cpu.fault(Cause.BAD_INSTRUCTION, word)
        else:
            with cpu.executing(forms[case], word):
                if not cpu.form.can_repeat:
                    cpu.require(cpu.context.repeat_count == 0, Cause.BAD_IN_REPEAT, word)
                cpu.perform()


@native
def _interpret_worker(tile: TileState, number: int, core: Core, until: int, home: int) -> None:
    """Interpret up to the top of any loop but the one at `home`. A worker issues in every sixth cycle."""
    cpu = Cpu("worker", tile, number, core)
    while cpu.issue.time < until:
        word = aux_word = cpu.fetch(cpu.issue.pc)
        main = aux = _form_number(core, word)
        cpu.issue.next_pc = cpu.issue.pc + 4
        cpu.issue.lasts = chip.WORKERS
        cpu.issue.held_words = 0
        repeating = cpu.context.repeat_count
        if word & BUNDLED:
            aux_word = cpu.fetch(cpu.issue.next_pc)
            aux = _form_number(core, aux_word)
            cpu.require(aux_word & BUNDLED, Cause.BAD_INSTRUCTION, aux_word)
            cpu.issue.next_pc += 4
        else:
            cpu.require(repeating == 0, Cause.BAD_IN_REPEAT, word)
        cpu.trace(word, aux_word)
        if word & BUNDLED or aux >= _FIRST_AUX:
            _dispatch_worker(cpu, aux, aux_word, True)
        if word & BUNDLED or main < _FIRST_AUX:
            _dispatch_worker(cpu, main, word, False)
        if cpu.issue.held_words:
            cpu.release_held()
        if repeating and cpu.issue.next_pc == cpu.context.repeat_end:
            cpu.context.repeat_count = repeating - 1
            if repeating > 1:
                cpu.issue.next_pc = cpu.context.repeat_first
        is_at_loop = cpu.issue.next_pc <= cpu.issue.pc or cpu.context.repeat_count > repeating
        cpu.retire()
        if is_at_loop and cpu.issue.pc != home:
            break
    cpu.pause()


@native
def run_worker(tile: TileState, number: int, core: Core, until: int) -> None:
    """Run a worker until it exits or faults, or to cycle `until`, in translated code where there is some."""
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
            site = site_of(tile, pc)
            left = run_translated(tile, number, core, site, until)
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
    forms = {key: candidate for key, candidate in _FORMS.items() if candidate.runs_in("supervisor")}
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
        cpu.issue.next_pc = cpu.issue.pc + 4
        cpu.issue.lasts = 1
        _dispatch_supervisor(cpu, _form_number(core, word), word, until)
        cpu.retire()
    cpu.pause()


@native
def _run_workers(tile: TileState, core: Core, until: int) -> int:
    """Returns when the last of those that exited did so."""
    last_exit = 0
    if tile.widened < 0:
        widen_weights(tile, -tile.widened)
    for worker in range(chip.WORKERS):
        if tile.active >> worker & 1 and tile.status != Status.FAULTED:
            run_worker(tile, 1 + worker, core, until)
            if not tile.active >> worker & 1:
                last_exit = max(last_exit, tile.contexts[1 + worker].time)
    return last_exit


@native
def _run_to_first_exit(tile: TileState, core: Core) -> None:
    """Six workers leave the supervisor no cycle. Those that reach an exit do it again when its time has come."""
    supervisor = tile.contexts[SUPERVISOR]
    _run_workers(tile, core, supervisor.time + _TURN)
    if tile.status == Status.RUNNING:
        tile.active = _ALL_WORKERS
        supervisor.time = tile.contexts[1].time
        for number in range(2, 1 + chip.WORKERS):
            supervisor.time = min(supervisor.time, tile.contexts[number].time)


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
        else:
            if tile.active == _ALL_WORKERS:
                _run_to_first_exit(tile, core)
            # Cycle by cycle: the supervisor issues only in the slots that no worker owns.
            owned = tile.active >> supervisor.time % chip.WORKERS & 1
            _run_workers(tile, core, supervisor.time + 1)
            if owned:
                supervisor.time += 1
            elif tile.status == Status.RUNNING:
                _run_supervisor(tile, core, supervisor.time + 1)
    if tile.active and tile.status != Status.RUNNING:
        _run_workers(tile, core, until)
