"""Moving one phase's data, as the tiles' logs say. Nothing checks that a word was meant for where it lands."""

from ipuflow.isa.registers import SupervisorCsr
from ipuflow.sim.causes import Cause, stop
from ipuflow.sim.meanings.exchange import touches_row
from ipuflow.sim.state import SUPERVISOR, ChipState, Event, Log, Status, TileState
from ipuflow.target import fabric, memory
from ipuflow.trace import native
from ipuflow.trace.records import copy_bytes

END_OF_TIME = 1 << 62


def _element(address: int) -> int:
    return memory.block_start(address) // memory.ELEMENT


@native
def reserve_bus(state: ChipState) -> bool:
    """Give every send a place where its words wait between leaving and arriving."""
    used = 0
    for number in range(state.count):
        tile = state.tiles[number]
        for index in range(tile.sends.length):
            send = tile.sends.events[index]
            send.bus = used
            used += 4 * send.count
            if used > state.bus_size:
                stop(tile, Cause.LONG_ROW, SUPERVISOR, send.pc, 0)
                return False
    return True


@native
def transmit(state: ChipState, tile: TileState, until: int) -> None:
    """Put on the bus the tile's sends that start by event `until`."""
    while tile.sends.done < tile.sends.length and tile.sends.events[tile.sends.done].time <= until:
        send = tile.sends.events[tile.sends.done]
        if send.time <= tile.stored[_element(send.value)] + fabric.STORE_SHADOW:
            stop(tile, Cause.EXCHANGE_CLASH, SUPERVISOR, send.pc, send.value)
        tile.sent[_element(send.value)] = send.time + send.count - 1
        copy_bytes(state.bus, send.bus, tile.memory, send.value - memory.BASE, 4 * send.count)
        tile.sends.done += 1


@native
def _first_ending_after(sends: Log, time: int) -> int:
    low, high = 0, sends.length
    while low < high:
        middle = low + high >> 1
        if sends.events[middle].time + sends.events[middle].count > time:
            high = middle
        else:
            low = middle + 1
    return low


@native
def _apply_pointers(tile: TileState, until: int) -> int:
    """Make the pointer writes up to event `until`. Returns the event of the next one."""
    log = tile.pointers
    while log.done < log.length:
        if log.events[log.done].time > until:
            return log.events[log.done].time
        tile.csr[SupervisorCsr.INCOMING_DELTA] = log.events[log.done].value
        log.done += 1
    return END_OF_TIME


@native
def _store(state: ChipState, tile: TileState, select: Event, time: int, bus: int, count: int) -> int:
    """Store words from event `time` on, up to the next pointer write or element. Returns how many."""
    count = min(count, _apply_pointers(tile, time) - time)
    address = tile.csr[SupervisorCsr.INCOMING_BASE] + tile.csr[SupervisorCsr.INCOMING_DELTA]
    if address & 3 or not memory.BASE <= address < memory.END:
        stop(tile, Cause.MISALIGNED if address & 3 else Cause.BAD_ADDRESS, SUPERVISOR, select.pc, address)
    elif touches_row(address, select.pc):
        stop(tile, Cause.CODE_CONFLICT, SUPERVISOR, select.pc, address)
    elif tile.sent[_element(address)] > time:
        stop(tile, Cause.EXCHANGE_CLASH, SUPERVISOR, select.pc, address)
    else:
        count = min(count, memory.block_end(address) - address >> 2)
        copy_bytes(tile.memory, address - memory.BASE, state.bus, bus, 4 * count)
        tile.csr[SupervisorCsr.INCOMING_DELTA] += 4 * count
        tile.last_store = tile.stored[_element(address)] = time + count - 1
    return count


@native
def _receive(state: ChipState, tile: TileState, select: Event, closes: int) -> bool:
    """Take what the selected tile sends until event `closes`. False if it has yet to put that on its bus."""
    sender = state.tiles[select.value]
    route = fabric.send_to_select(sender.number, tile.number)
    now = max(select.time, tile.selected_until)
    index = _first_ending_after(sender.sends, now - route)
    while index < sender.sends.length and tile.status != Status.FAULTED:
        send = sender.sends.events[index]
        now, end = max(now, send.time + route), min(closes, send.time + route + send.count)
        if now >= closes:
            break
        if now >= end or not send.directions & fabric.direction(sender.number, tile.number):
            index += 1
            continue
        stored_at = now + fabric.select_to_store(tile.number)
        transmit(state, tile, stored_at)
        if index >= sender.sends.done:
            return False
        now += _store(state, tile, select, stored_at, send.bus + 4 * (now - route - send.time), end - now)
        tile.selected_until = now
    return True


@native
def _follow_row(state: ChipState, tile: TileState) -> bool:
    """Go through a tile's sends and stores in order of time, as far as the other tiles allow."""
    log = tile.selects
    while log.done < log.length:
        select = log.events[log.done]
        if log.done + 1 == log.length:
            if select.value < fabric.HOST_PORT:
                stop(tile, Cause.MUX_OPEN, SUPERVISOR, select.pc, select.value)
        elif select.value < state.count and not _receive(state, tile, select, log.events[log.done + 1].time):
            return False
        log.done += 1
    transmit(state, tile, END_OF_TIME)
    _apply_pointers(tile, END_OF_TIME)
    return True


@native
def move_words(state: ChipState) -> None:
    """A word is always stored after it was sent, so each sweep gets further, relays included."""
    finished = False
    while not finished:
        finished = True
        for number in range(state.count):
            finished &= _follow_row(state, state.tiles[number])
