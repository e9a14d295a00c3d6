"""The host ports: what a tile sends after a host barrier is a stream of packets."""

from ipuflow.jit import U8, U32, Array, native
from ipuflow.jit.records import at_address, copy_bytes, view
from ipuflow.sim.core.causes import Cause, stop
from ipuflow.sim.core.state import SUPERVISOR, ChipState, Row, RowEvent, Status, TileState
from ipuflow.sim.core.unwritten import note_write
from ipuflow.sim.fabric.buses import END_OF_TIME, transmit
from ipuflow.target import chip, fabric, memory, packets
from ipuflow.target.isa.registers import SupervisorCsr, Zone

_UNDEFINED = 0x7FA5A5A5  # what a close leaves at its address


@native
def serve_packets(state: ChipState) -> None:
    """Requests come first, since they enable the tiles whose packets follow."""
    for requests in range(1, -1, -1):
        for number in range(state.count):
            tile = state.tiles[number]
            if tile.row >= Row.READY:
                tile.row = Row.MOVED
                if tile.sends.length and (tile.number == fabric.port_owner(tile.number) or not requests):
                    transmit(state, tile, END_OF_TIME)
                    _serve_tile(state, tile, requests)


def _word(position: int) -> int:
    words: Array[U32] = at_address(position, U32)
    return words[0]


@native
def _serve_tile(state: ChipState, tile: TileState, requests: int) -> None:
    final = tile.sends.events[tile.sends.length - 1]
    position = tile.sends.events[0].data
    end = final.data + 4 * final.count
    not_before = 0
    index = 0
    on_its_port = tile.csr[SupervisorCsr.INCOMING_MUX] == fabric.HOST_PORT + fabric.port_owner(tile.number)
    while position < end and tile.status != Status.FAULTED:
        while index + 1 < tile.sends.length and tile.sends.events[index + 1].data <= position:
            index += 1
        send = tile.sends.events[index]
        time = send.time + (position - send.data >> 2)
        first = _word(position)
        second = _word(position + 4) if position + 4 < end else 0
        kind, sender, offset, size, address = packets.parse_header(first, second)
        is_write = kind == packets.SHORT_WRITE or kind == packets.LONG_WRITE
        payload = position + 8
        position = payload + (size if is_write else 0)
        if kind == packets.REQUEST:
            valid = tile.zone == Zone.HOST_OWNER and tile.number == fabric.port_owner(tile.number)
        else:
            valid = kind >= packets.SHORT_WRITE and sender == tile.number and second >> 31 == sender & 1
        if not (valid and on_its_port and position <= end and time >= not_before):
            stop(tile, Cause.BAD_PACKET, SUPERVISOR, send.pc, first)
        elif kind == packets.REQUEST:
            if requests:
                _enable(state, tile.number, first | second << 32)
        elif tile.host_enabled and not requests:
            if is_write:
                not_before = time + 2 + packets.WRITE_SPACING
                _write(state, tile, send, offset, size, payload)
            else:
                _read(state, tile, send, offset, size, address)
                tile.host_enabled = first & packets.LAST == 0


@native
def _enable(state: ChipState, owner: int, request: int) -> None:
    for row in range(owner, state.count, chip.ROW):
        for member in range(row, min(row + 3, state.count), 2):
            state.tiles[member].host_enabled |= request >> fabric.port_bit(member) & 1


@native
def _host_address(state: ChipState, tile: TileState, send: RowEvent, offset: int, size: int) -> int:
    """Where a packet's bytes are in the host's memory, or 0 after a fault."""
    page = offset // packets.PAGE
    within = offset % packets.PAGE
    if page < state.page_count and within + max(size, 1) <= state.pages[page].size:
        return state.pages[page].address + within
    stop(tile, Cause.HOST_OFFSET, SUPERVISOR, send.pc, offset)
    return 0


@native
def _write(state: ChipState, tile: TileState, send: RowEvent, offset: int, size: int, payload: int) -> None:
    host = _host_address(state, tile, send, offset, size)
    if host:
        copy_bytes(at_address(host, U8), 0, at_address(payload, U8), 0, size)


@native
def _read(state: ChipState, tile: TileState, send: RowEvent, offset: int, size: int, address: int) -> None:
    count = max(1, size >> 2)
    if address + 4 * count > memory.END:
        stop(tile, Cause.BAD_ADDRESS, SUPERVISOR, send.pc, address)
    elif count > tile.csr[SupervisorCsr.INCOMING_DCOUNT]:
        stop(tile, Cause.HOST_COUNT, SUPERVISOR, send.pc, 0)
    elif memory.block_start(address) == memory.block_start(send.pc):
        stop(tile, Cause.CODE_CONFLICT, SUPERVISOR, send.pc, address)
    else:
        tile.csr[SupervisorCsr.INCOMING_DCOUNT] -= count
        if size == 0:
            view(tile.memory, address - memory.BASE, U32)[0] = _UNDEFINED
            return
        host = _host_address(state, tile, send, offset, size)
        if host:
            copy_bytes(tile.memory, address - memory.BASE, at_address(host, U8), 0, size)
            if tile.is_strict:
                note_write(tile, address, size)
