"""Where each tile is and why, as far as the debug interface shows it. That is all that a real card tells."""

from dataclasses import replace

from ipuflow.base.errors import Error
from ipuflow.driver.card import Card, CardError, ContextState, Debug, Event, debug_register
from ipuflow.driver.debug import Debugger, foremost_context
from ipuflow.driver.faults import ChipError, Stop
from ipuflow.driver.halting import has_halted
from ipuflow.target import chip
from ipuflow.target.isa.registers import LINK

_REASONS = {
    Event.NONE: "has stopped",
    Event.REQUESTED: "was stopped by the debugger",
    Event.EVEN_TRAP: "trap, with an even number",
    Event.ODD_TRAP: "trap, with an odd number",
    Event.SYNC_BREAK: "was stopped at a sync",
    Event.FLOATING_POINT: "floating-point trap",
    Event.CONFLICT: "memory conflict: an element is used twice at once",
    Event.EXCHANGE_SETUP: "exchange error: the exchange is set up wrongly",
    Event.INVALID_ADDRESS: "bad address: it is misaligned, or outside the tile's memory",
    Event.INVALID_OPERAND: "invalid operand",
    Event.INVALID_PC: "invalid PC",
    Event.DATA_BREAK: "was stopped by a data breakpoint",
    Event.INVALID_INSTRUCTION: "invalid instruction",
    Event.EXCHANGE: "exchange error",
    Event.MEMORY: "memory error",
    Event.INSTRUCTION_BREAK: "was stopped by a breakpoint",
}
_RECEIVE_ERRORS = (
    "",
    "an arriving word clashed with an instruction's access",
    "an arriving word clashed with a fetch",
    "a word arrived for a bad address",
    "a word arrived while workers ran",
    "an arriving word met a data breakpoint",
    "receiving is set up wrongly",
    "the format changed while words arrived",
)
_DEAD_BUS = 0xFFFFFFFF
_MOST_REFUSALS = 8  # each may have cost a timeout


def survey(card: Card, name: str, summary: str) -> Error:
    if card.read32(debug_register(0, Debug.CONTEXTS)) == _DEAD_BUS:
        return CardError(f"{name}: {summary}, and its registers no longer answer; power-cycle the card")
    stops = []
    refusals = 0
    for number in range(chip.TILES):
        tile = Debugger(card, number)
        states = tile._states()
        state = max(states)
        context = foremost_context(states)
        stop = Stop(number, context, None, f"is {state.name.lower()}", is_cause=state >= ContextState.STOPPED)
        try:
            if state == ContextState.WAITING:
                stop = Stop(number, 0, None, f"waits at a barrier, or for an exchange{_receive_error(tile)}")
            elif refusals < _MOST_REFUSALS:
                stop = _examined(tile, stop)
        except CardError:
            refusals += 1
        stops.append(stop)
    if failed := sum(stop.is_cause for stop in stops):
        summary = f"the program has faulted or stopped on {failed:,} of the tiles"
    return ChipError(f"{name}: {summary}", tuple(stops))


def _examined(tile: Debugger, seen: Stop) -> Stop:
    with tile._quiet_context() as context:
        if context != seen.context:
            return seen
        pc, event = tile._where(context)
        link = None if context else tile._get(context, LINK)
    if has_halted(tile):
        return Stop(seen.physical_tile, context, pc, "has halted")
    reason = _REASONS[event] + _receive_error(tile) if seen.is_cause else seen.reason
    return replace(seen, pc=pc, link=link, reason=reason)


def _receive_error(tile: Debugger) -> str:
    text = _RECEIVE_ERRORS[tile._read(Debug.CONTEXTS) >> 27 & 7]
    return text and f" ({text})"
