"""The sending side of the fabric: where receivers find each send's items, and what a send may clash with."""

from ipuflow.jit import U8, native, threads
from ipuflow.jit.integers import choose
from ipuflow.jit.records import address_of, at_address, copy_bytes
from ipuflow.sim.core.causes import CYCLE_SHIFT, Cause, stop
from ipuflow.sim.core.state import SUPERVISOR, ChipState, Log, Row, RowEvent, TileState
from ipuflow.sim.core.unwritten import note_read
from ipuflow.sim.meanings.exchange import item_scale
from ipuflow.target import fabric, memory
from ipuflow.target.isa.registers import SupervisorCsr, Zone

END_OF_TIME = 1 << 62
_SENDS_SEARCHED = 64


def element_of(address: int) -> int:
    return memory.block_start(address) >> 14


def _size(send: RowEvent) -> int:
    return send.count << item_scale(send.sctl)


@native
def prepare_row(state: ChipState, tile: TileState) -> None:
    """Say where each send's items will be found: in the tile's memory, or else on the bus."""
    tile.row = Row.READY
    total = 0
    tile.is_direct = tile.zone & 7 != Zone.HOST and not _may_store_over_sends(tile)
    for index in range(tile.sends.length):
        send = tile.sends.events[index]
        send.data = address_of(tile.memory, send.value - memory.BASE) if tile.is_direct else total
        total += _size(send)
    if total and not tile.is_direct:
        first = threads.fetch_and_add(state, "bus_used", total)
        if first + total > state.bus_size:
            stop(tile, Cause.LONG_ROW, SUPERVISOR, tile.sends.events[0].pc, 0)
        for index in range(tile.sends.length):
            tile.sends.events[index].data += address_of(state.bus, first)


@native
def _may_store_over_sends(tile: TileState) -> bool:
    """Whether it could, if every event of its open mux brought an item."""
    sends = tile.sends
    selects = tile.selects
    pointers = tile.pointers
    lowest = memory.END
    highest = 0
    latency = fabric.select_to_store(tile.number)
    for index in range(sends.length):
        lowest = min(lowest, sends.events[index].value)
        highest = max(highest, sends.events[index].value + _size(sends.events[index]))
    base = tile.csr[SupervisorCsr.INCOMING_BASE]
    is_wide = tile.csr[SupervisorCsr.INCOMING_FORMAT]
    address = base + tile.csr[SupervisorCsr.INCOMING_DELTA]
    now = 0
    select = 0
    for index in range(pointers.length + 1 if sends.length else 0):
        until = pointers.events[index].time if index < pointers.length else END_OF_TIME
        end = address + (8 * min(until - now, memory.SIZE) if is_wide else 0)
        while select + 1 < selects.length and selects.events[select].time + latency < until:
            opens = selects.events[select].time + latency
            closes = selects.events[select + 1].time + latency
            if selects.events[select].value < fabric.HOST_PORT:
                end += 4 * (min(closes, until) - max(opens, now))
            if closes > until:
                break
            select += 1
        if address < end and address < highest and lowest < end and _may_send_from(sends, address, end):
            return True
        address = end
        now = until
        if index < pointers.length and pointers.events[index].value & fabric.FORMAT:
            is_wide = pointers.events[index].value - fabric.FORMAT
        elif index < pointers.length:
            address = base + 4 * pointers.events[index].value
    return False


@native
def _may_send_from(sends: Log, first: int, end: int) -> bool:
    for index in range(min(sends.length, _SENDS_SEARCHED)):
        if sends.events[index].value < end and first < sends.events[index].value + _size(sends.events[index]):
            return True
    return sends.length > _SENDS_SEARCHED


@native
def transmit(state: ChipState, tile: TileState, until: int) -> None:
    """Make the tile's sends that start by event `until`."""
    while tile.sends.done < tile.sends.length and tile.sends.events[tile.sends.done].time <= until:
        send = tile.sends.events[tile.sends.done]
        if send.time <= tile.stored[element_of(send.value)] + fabric.STORE_SHADOW:
            stop(tile, Cause.EXCHANGE_CLASH, SUPERVISOR, send.pc, send.time << CYCLE_SHIFT | send.value)
        if send.sctl & fabric.WIDE and tile.number ^ fabric.PAIR_BIT < state.count:
            _borrow_bus(tile, send, state.tiles[tile.number ^ fabric.PAIR_BIT])
        if tile.is_strict:
            note_read(tile, send.value, _size(send), SUPERVISOR, send.pc)
        tile.sent[element_of(send.value)] = send.time + send.count - 1
        if not tile.is_direct:
            copy_bytes(at_address(send.data, U8), 0, tile.memory, send.value - memory.BASE, _size(send))
        threads.release(tile.sends, "done", tile.sends.done + 1)


@native
def first_ending_after(sends: Log, time: int) -> int:
    """It has no branch that depends on the data, so that the host can overlap several searches."""
    low = 0
    left = sends.length
    while left:
        probe = sends.events[low + (left >> 1)]
        low += choose(probe.time + probe.count > time, 0, left - (left >> 1))
        left >>= 1
    return low


@native
def _borrow_bus(tile: TileState, send: RowEvent, partner: TileState) -> None:
    index = first_ending_after(partner.sends, send.time)
    if index < partner.sends.length and partner.sends.events[index].time < send.time + send.count:
        stop(tile, Cause.BUS_CLASH, SUPERVISOR, send.pc, partner.number)
