"""A simulated tile's debug registers. While one of its contexts is stopped, the whole tile stands still."""

from dataclasses import replace
from typing import Any

from ipuflow.driver.card import CONTEXTS, TRAPS, ContextState, Debug, Event
from ipuflow.driver.faults import ChipError, Stop
from ipuflow.sim.core.causes import Cause
from ipuflow.sim.core.cpu import has_traffic, is_code
from ipuflow.sim.core.state import SUPERVISOR, Context, Status
from ipuflow.sim.machine import Machine
from ipuflow.target import chip, memory
from ipuflow.target.isa.forms import form
from ipuflow.target.isa.registers import SupervisorCsr, WorkerCsr, Zone

_NOT_QUIESCENT = 1
_INVALID = 2
_GET = form("get")
_AWAIT_WORKERS = form("sync").encode(Zone.WORKERS)
_WRITABLE = 12  # of the $m registers

# What a card would say, where we know more. The causes that are left are the exchange's.
_EVENTS = {
    cause: event
    for event, causes in {
        Event.INVALID_ADDRESS: (Cause.BAD_ADDRESS, Cause.MISALIGNED, Cause.NOT_INTERLEAVED),
        Event.CONFLICT: (Cause.CONFLICT, Cause.CODE_CONFLICT),
        Event.INVALID_PC: (Cause.BAD_PC,),
        Event.INVALID_INSTRUCTION: (Cause.BAD_INSTRUCTION, Cause.BAD_IN_REPEAT, Cause.UNMODELLED_INSTRUCTION),
        Event.INVALID_OPERAND: (Cause.BAD_OPERAND, Cause.WORKERS_ACTIVE, Cause.UNMODELLED_SETTING),
        Event.FLOATING_POINT: (Cause.FLOATING_POINT,),
    }.items()
    for cause in causes
}


class DebugPort:
    """A tile that stands still looks halted to the machine, and its true status is kept here."""

    def __init__(self, machine: Machine, number: int) -> None:
        self.machine = machine
        self.tile = machine.tiles[number]
        self.is_started = False
        self.stops: dict[int, tuple[Event, Stop]] = {}  # by context
        self.requests = self.owner = self.status = 0
        self.saved: tuple[int, int] | None = None  # the status, and the active workers

    def read(self, register: int) -> int | None:
        """None for a register that only holds what was written."""
        match register:
            case Debug.CONTEXTS:
                return sum(self._state(context) << 2 * context for context in CONTEXTS)
            case Debug.DATA:
                return self.tile.csr[SupervisorCsr.DBG_DATA]
            case Debug.STATUS:
                return self.status
        return None

    def write(self, register: int, value: int) -> None:
        match register:
            case Debug.BREAK:
                self.requests = value & (1 << len(CONTEXTS)) - 1
                self.grant_requests()
            case Debug.RESUME:
                self._resume(value)
            case Debug.DATA:
                self.tile.csr[SupervisorCsr.DBG_DATA] = value
            case Debug.OWNER:
                self.owner = value
            case Debug.CLEAR:
                self.status &= ~value
            case Debug.EXECUTE if self.owner in CONTEXTS and self._is_quiet(self.owner):
                self._execute(self.owner, value)
            case Debug.EXECUTE:
                self.status |= _NOT_QUIESCENT

    def grant_requests(self) -> None:
        """That of a context which waits, or of a tile in the middle of a row, stays pending."""
        for context in CONTEXTS:
            is_wanted = self.requests >> context & 1 and self._state(context) == ContextState.RUNNING
            if is_wanted and not has_traffic(self.tile):
                pc = self.tile.contexts[context].pc
                self._hold(Event.REQUESTED, Stop(self.tile.number, context, pc, "was stopped by the debugger"))

    def take_fault(self, stop: Stop) -> bool:
        """Returns whether the tile can be resumed from it."""
        is_trap = self.tile.fault == Cause.TRAP
        event = TRAPS[self.tile.fault_detail & 1] if is_trap else _EVENTS.get(Cause(self.tile.fault), Event.EXCHANGE)
        self.tile.contexts[stop.context].pc = self.tile.fault_pc
        self.tile.status = Status.RUNNING
        self._hold(event, stop)
        return is_trap

    def _hold(self, event: Event, stop: Stop) -> None:
        self.stops[stop.context] = event, replace(stop, is_cause=True)
        self.saved = self.saved or (self.tile.status, self.tile.active)
        self.tile.status = Status.HALTED
        self.tile.active = 0

    def _resume(self, contexts: int) -> None:
        for context in list(self.stops):
            if contexts >> context & 1 and self._state(context) == ContextState.STOPPED:
                del self.stops[context]
        if self.saved and not self.stops:
            (self.tile.status, self.tile.active) = self.saved
            self.saved = None
            late = max(0, self.machine.now - self.tile.contexts[SUPERVISOR].time) // chip.WORKERS * chip.WORKERS
            for context in CONTEXTS:
                self.tile.contexts[context].time += late
        self.grant_requests()

    def _state(self, context: int) -> ContextState:
        status, active = self.saved or (self.tile.status, self.tile.active)
        if not self.is_started:
            return ContextState.WAITING  # in the bootloader
        if context in self.stops:
            return ContextState.STOPPED if self.stops[context][0] in (Event.REQUESTED, *TRAPS) else ContextState.FAULTED
        if context != SUPERVISOR:
            return ContextState(active >> context - 1 & 1)
        if status == Status.HALTED:
            return ContextState.FAULTED
        return ContextState(status == Status.RUNNING and not (active and self._awaits_workers()))

    def _awaits_workers(self) -> bool:
        pc = self.tile.contexts[SUPERVISOR].pc
        code = self.machine.memory[self.tile.number, pc - memory.BASE :][:4]
        return is_code(pc) and int(code.view("<u4")[0]) == _AWAIT_WORKERS

    def _is_quiet(self, context: int) -> bool:
        state = self._state(context)
        return state >= ContextState.STOPPED or (state == ContextState.WAITING and context != SUPERVISOR)

    def _execute(self, context: int, word: int) -> None:
        if word & _GET.mask == _GET.match and (fields := _GET.decode(word))["d"] < _WRITABLE:
            halt = Event.INVALID_PC if context == SUPERVISOR else Event.NONE
            event = self.stops[context][0] if context in self.stops else halt
            own = {WorkerCsr.PC: self.tile.contexts[context].pc, WorkerCsr.WSR: event << 4 | max(0, context - 1)}
            if fields["csr"] in own:
                self.tile.contexts[context].m[fields["d"]] = own[WorkerCsr(fields["csr"])]
                return
        self._inject(context, word)

    def _inject(self, context: int, word: int) -> None:
        """The machine injects only into a worker, so the supervisor's registers are lent to one."""
        tile = self.tile
        worker = max(1, context)
        own = tile.contexts[context]
        lent = tile.contexts[worker]
        status = tile.status
        repeats = lent.repeat_count
        kept = _registers(lent)
        _set_registers(lent, _registers(own))
        lent.repeat_count = 0
        try:
            self.machine.inject(tile.number, worker, word)
        except ChipError:
            self.status |= _INVALID
        changed = _registers(lent)
        _set_registers(lent, kept)
        _set_registers(own, changed)
        tile.status = status
        lent.repeat_count = repeats


def _registers(context: Context) -> list[int]:
    registers: Any = context.m
    return list(registers[:_WRITABLE])


def _set_registers(context: Context, values: list[int]) -> None:
    registers: Any = context.m
    registers[:_WRITABLE] = values
