"""One tile's seven contexts: fetching, decoding, and the cycle on which each instruction issues."""

import inspect
from collections import defaultdict
from functools import cache

from ipuflow.isa.forms import BUNDLED, Form, all_forms, form
from ipuflow.isa.registers import Zone
from ipuflow.sim import meanings
from ipuflow.sim.causes import Cause
from ipuflow.sim.cpu import MEANINGS, Cpu, is_code, peek
from ipuflow.sim.state import PIPELINE, SUPERVISOR, ChipState, Core, Status, TileState
from ipuflow.target import chip, memory
from ipuflow.trace import finish, native, switch, when
from ipuflow.trace.integers import choose, larger

_INVALID, _NOTHING = 0, 1  # in place of a form's number
_FORMS = dict(enumerate(sorted(all_forms(), key=lambda each: each.is_aux), 2))
_FIRST_AUX = min(number for number, each in _FORMS.items() if each.is_aux)
_AWAIT_WORKERS = form("sync").encode(Zone.WORKERS)

# While the supervisor waits, each worker runs this many cycles at a turn.
_TURN = 12_000


def _trace_decoder(word: int) -> None:
    by_mask: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for number, each in _FORMS.items():
        by_mask[each.mask][each.match] = number
    for mask, numbers in by_mask.items():
        for match in switch(word & mask, numbers):
            if match is not None:
                finish(numbers[match])


@native
def _decode(word: int) -> int:
    _trace_decoder(word)
    return _INVALID


def _form_number(core: Core, address: int, word: int) -> int:
    slot = address - memory.BASE >> 2
    with when(core.decoded[slot] >> 16 != word, rarely=True):
        core.decoded[slot] = word << 16 | _decode(word)
    return core.decoded[slot] & 0xFFFF


@cache
def _parameters(mnemonic: str) -> list[str]:
    return list(inspect.signature(MEANINGS[mnemonic]).parameters)


def _perform(cpu: Cpu) -> None:
    if cpu.form.mnemonic not in MEANINGS:
        cpu.fault(Cause.UNMODELLED_INSTRUCTION, cpu.word)
        return
    operands = {operand.name for operand in cpu.form.operands}
    names = [name for name in _parameters(cpu.form.mnemonic) if name in operands or name == "cpu"]
    result = MEANINGS[cpu.form.mnemonic](**{name: cpu if name == "cpu" else cpu.read(name) for name in names})
    if result is not None:
        cpu.write("d", result)


def _dispatch_worker(cpu: Cpu, number: int, word: int, aux: bool) -> None:
    forms = {key: each for key, each in _FORMS.items() if each.runs_in("worker") and each.is_aux == aux}
    for case in switch(number, [_NOTHING, *forms]):
        if case is None:
            cpu.fault(Cause.BAD_INSTRUCTION, word)
        elif case != _NOTHING:
            with cpu.executing(forms[case], word):
                if not cpu.form.can_repeat:
                    cpu.require(cpu.context.repeat_count == 0, Cause.BAD_IN_REPEAT, word)
                if cpu.form.slots > 1:
                    cpu.issue.lasts = chip.WORKERS * cpu.form.slots
                _perform(cpu)


@native
def _run_worker(tile: TileState, number: int, core: Core, until: int) -> None:
    """A worker issues in every sixth cycle, whatever the others do."""
    cpu = Cpu("worker", tile, number, core)
    while cpu.issue.time < until:
        word = aux_word = cpu.fetch(cpu.issue.pc)
        main, aux = _form_number(core, cpu.issue.pc, word), _NOTHING
        cpu.issue.next_pc, cpu.issue.lasts, cpu.issue.held_words = cpu.issue.pc + 4, chip.WORKERS, 0
        repeating = cpu.context.repeat_count
        if word & BUNDLED:
            aux_word = cpu.fetch(cpu.issue.next_pc)
            aux = _form_number(core, cpu.issue.next_pc, aux_word)
            cpu.require(aux_word & BUNDLED, Cause.BAD_INSTRUCTION, aux_word)
            cpu.issue.next_pc += 4
        else:
            cpu.require(repeating == 0, Cause.BAD_IN_REPEAT, word)
            if main >= _FIRST_AUX:
                main, aux = _NOTHING, main
        cpu.trace(word, aux_word)
        _dispatch_worker(cpu, aux, aux_word, True)
        _dispatch_worker(cpu, main, word, False)
        cpu.release_held()
        if repeating and cpu.issue.next_pc == cpu.context.repeat_end:
            cpu.context.repeat_count = repeating - 1
            if repeating > 1:
                cpu.issue.next_pc = cpu.context.repeat_first
        cpu.retire()
    cpu.pause()


def _await_operands(cpu: Cpu, each: Form, until: int) -> None:
    ready = cpu.issue.time
    for operand in each.operands:
        if operand.is_register and operand.reads:
            ready = larger(ready, cpu.tile.ready[cpu.field(operand.name)])
    if each.mnemonic == "put":  # the time of a put to a base register includes this wait
        first, second = (cpu.field("csr") == base for base in meanings.exchange.BASES)
        ready = choose(first | second, cpu.issue.time, ready)
    cpu.issue.time = ready
    with when(ready >= until):
        cpu.pause()


def _dispatch_supervisor(cpu: Cpu, number: int, word: int, until: int) -> None:
    forms = {key: each for key, each in _FORMS.items() if each.runs_in("supervisor")}
    for case in switch(number, forms):
        if case is None:
            cpu.fault(Cause.BAD_INSTRUCTION, word)
            continue
        with cpu.executing(forms[case], word):
            if cpu.form.can_bundle:
                cpu.require(word & BUNDLED == 0, Cause.BAD_INSTRUCTION, word)
            _await_operands(cpu, cpu.form, until)
            cpu.trace(word)
            _perform(cpu)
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
        cpu.issue.next_pc, cpu.issue.lasts = cpu.issue.pc + 4, 1
        _dispatch_supervisor(cpu, _form_number(core, cpu.issue.pc, word), word, until)
        cpu.retire()
    cpu.pause()


@native
def _run_workers(tile: TileState, core: Core, until: int) -> int:
    """Returns when the last of those that exited did so."""
    last_exit = 0
    for worker in range(chip.WORKERS):
        if tile.active >> worker & 1 and tile.status != Status.FAULTED:
            _run_worker(tile, 1 + worker, core, until)
            if not tile.active >> worker & 1:
                last_exit = max(last_exit, tile.contexts[1 + worker].time)
    return last_exit


@native
def _run_tile(tile: TileState, core: Core, until: int) -> None:
    supervisor = tile.contexts[SUPERVISOR]
    while tile.status == Status.RUNNING and supervisor.time < until:
        if not tile.active:
            _run_supervisor(tile, core, until)
        elif is_code(supervisor.pc) and peek(tile, supervisor.pc) == _AWAIT_WORKERS:
            last_exit = _run_workers(tile, core, supervisor.time + _TURN)
            supervisor.time = supervisor.time + _TURN if tile.active else max(supervisor.time, last_exit)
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


@native
def run_tiles(state: ChipState, core: Core, first: int, step: int, until: int) -> None:
    """Run every `step`th tile until it must wait for the others, or reaches cycle `until`.

    A negative `step` names a context instead, and runs just that worker of the first tile. It is not an entry
    point of its own, because that would compile the interpreter twice.
    """
    if step < 0:
        _run_worker(state.tiles[first], -step, core, until)
        return
    for number in range(first, state.count, step):
        _run_tile(state.tiles[number], core, until)
