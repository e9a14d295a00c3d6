"""Moving one phase's data, as the tiles' logs say. Nothing checks that a word was meant for where it lands."""

from ipuflow.jit import U8, native, threads
from ipuflow.jit.integers import choose
from ipuflow.jit.records import at_address, copy_bytes, prefetch
from ipuflow.sim.core.causes import CYCLE_SHIFT, Cause, stop
from ipuflow.sim.core.state import SUPERVISOR, ChipState, Log, Row, RowEvent, Status, TileState
from ipuflow.sim.core.unwritten import note_write
from ipuflow.sim.fabric.buses import END_OF_TIME, element_of, first_ending_after, transmit
from ipuflow.sim.meanings.exchange import MAY_STAY_OPEN, item_scale, touches_row
from ipuflow.target import fabric, memory
from ipuflow.target.isa.registers import SupervisorCsr


@native
def _apply_pointers(tile: TileState, until: int) -> int:
    """Make the pointer and format writes that count by event `until`. Returns the event of the next one."""
    log = tile.pointers
    while log.done < log.length:
        write = log.events[log.done]
        if write.time > until:
            return write.time
        if not write.value & fabric.FORMAT:
            tile.csr[SupervisorCsr.INCOMING_DELTA] = 4 * write.value
        else:
            tile.csr[SupervisorCsr.INCOMING_FORMAT] = write.value - fabric.FORMAT
            if tile.last_narrow_store >= write.time - fabric.FORMAT_LEAD:
                stop(tile, Cause.FORMAT_CLASH, SUPERVISOR, write.pc, 0)
        log.done += 1
    return END_OF_TIME


@native
def _store(tile: TileState, pc: int, time: int, data: int, count: int, wanted_format: int) -> int:
    """Store items from event `time` on, up to the next pointer write or element. Returns how many."""
    count = min(count, _apply_pointers(tile, time) - time)
    scale = 3 if wanted_format else 2
    address = tile.csr[SupervisorCsr.INCOMING_BASE] + tile.csr[SupervisorCsr.INCOMING_DELTA]
    misaligned = address & (1 << scale) - 1
    if tile.csr[SupervisorCsr.INCOMING_FORMAT] != wanted_format:
        if not wanted_format:
            stop(tile, Cause.FORMAT_CLASH, SUPERVISOR, pc, 0)
    elif misaligned or not memory.BASE <= address < memory.END:
        stop(tile, Cause.MISALIGNED if misaligned else Cause.BAD_ADDRESS, SUPERVISOR, pc, address)
    elif touches_row(address, pc):
        stop(tile, Cause.CODE_CONFLICT, SUPERVISOR, pc, address)
    elif tile.sent[element_of(address)] > time:
        stop(tile, Cause.EXCHANGE_CLASH, SUPERVISOR, pc, time << CYCLE_SHIFT | address)
    else:
        count = min(count, memory.block_end(address) - address >> scale)
        copy_bytes(tile.memory, address - memory.BASE, at_address(data, U8), 0, count << scale)
        if tile.is_strict:
            note_write(tile, address, count << scale)
        tile.csr[SupervisorCsr.INCOMING_DELTA] += count << scale
        tile.last_store = tile.stored[element_of(address)] = time + count - 1
        if not wanted_format:
            tile.last_narrow_store = tile.last_store
    return count


def _source(select: RowEvent, selecting: int, wide: int) -> int:
    return select.value ^ choose(wide, selecting & fabric.PAIR_BIT, 0)


@native
def _receive(state: ChipState, tile: TileState, select: RowEvent, closes: int, selecting: int, wide: int) -> bool:
    """Take what the sender that tile `selecting` chose sends until event `closes`.

    Returns False if the sender has yet to put that on its bus.
    """
    source = _source(select, selecting, wide)
    if source >= state.count or (wide and fabric.early_member(source, selecting) != selecting):
        return True
    sender = state.tiles[source]
    route = fabric.send_to_select(source, selecting)
    way = fabric.direction(source, selecting)
    latency = fabric.select_to_store(tile.number) + (fabric.PAIRED_LATENCY if wide else 0)
    pc = select.pc if selecting == tile.number else tile.pointers.events[0].pc
    now = max(select.time, tile.selected_until)
    index = first_ending_after(sender.sends, now - route)
    while index < sender.sends.length and tile.status != Status.FAULTED:
        send = sender.sends.events[index]
        now = max(now, send.time + route)
        end = min(closes, send.time + route + send.count)
        if now >= closes:
            break
        if now >= end or not send.sctl & way or send.sctl & fabric.WIDE != wide:
            index += 1
            continue
        transmit(state, tile, now + latency)
        if not sender.is_direct and index >= threads.acquire(sender.sends, "done"):
            return False
        position = send.data + (now - route - send.time << item_scale(wide))
        now += _store(tile, pc, now + latency, position, end - now, way if wide else 0)
        tile.selected_until = now
    return True


@native
def _opens(log: Log, index: int) -> int:
    """When the window between a selection and the next one starts."""
    return log.events[index].time if index + 1 < log.length else END_OF_TIME


@native
def _follow(state: ChipState, tile: TileState, log: Log, index: int, selecting: int, wide: int) -> bool:
    return _receive(state, tile, log.events[index], log.events[index + 1].time, selecting, wide)


@native
def _prefetch_items(state: ChipState, selects: Log, selecting: int, wide: int) -> None:
    for index in range(selects.length):
        select = selects.events[index]
        source = _source(select, selecting, wide)
        if source < state.count and state.tiles[source].sends.length:
            sends = state.tiles[source].sends
            sent = select.time - fabric.send_to_select(source, selecting)
            send = sends.events[min(sends.length - 1, first_ending_after(sends, sent))]
            prefetch(at_address(send.data, U8), sent - send.time << item_scale(wide))


@native
def follow_row(state: ChipState, tile: TileState) -> bool:
    """Go through a tile's sends and stores in order of time, as far as the other tiles allow."""
    partner = tile.number ^ fabric.PAIR_BIT
    # Only a tile that sets its format takes what its partner selects.
    follows_partner = tile.pointers.length and partner < state.count
    partners = state.tiles[partner if follows_partner else tile.number].pair_selects
    if not tile.selects.done | tile.pair_selects.done | tile.partner_selects_done:
        _prefetch_items(state, tile.selects, tile.number, 0)
        _prefetch_items(state, tile.pair_selects, tile.number, fabric.WIDE)
        if follows_partner:
            _prefetch_items(state, partners, partner, fabric.WIDE)
        for index in range(tile.pointers.length):
            prefetch(tile.memory, 4 * tile.pointers.events[index].value - memory.BASE)
    while True:
        alone = _opens(tile.selects, tile.selects.done)
        leading = _opens(tile.pair_selects, tile.pair_selects.done)
        following = _opens(partners, tile.partner_selects_done) if follows_partner else END_OF_TIME
        first = min(alone, leading, following)
        if first == END_OF_TIME:
            break
        if first == alone:
            if not _follow(state, tile, tile.selects, tile.selects.done, tile.number, 0):
                return False
            tile.selects.done += 1
        elif first == leading:
            if not _follow(state, tile, tile.pair_selects, tile.pair_selects.done, tile.number, fabric.WIDE):
                return False
            tile.pair_selects.done += 1
        else:
            if not _follow(state, tile, partners, tile.partner_selects_done, partner, fabric.WIDE):
                return False
            tile.partner_selects_done += 1
    _require_closed(tile, tile.selects)
    _require_closed(tile, tile.pair_selects)
    transmit(state, tile, END_OF_TIME)
    _apply_pointers(tile, END_OF_TIME)
    return True


@native
def _require_closed(tile: TileState, selects: Log) -> None:
    if selects.length and selects.events[selects.length - 1].value < fabric.HOST_PORT:
        last = selects.events[selects.length - 1]
        if last.sctl != MAY_STAY_OPEN:
            stop(tile, Cause.MUX_OPEN, SUPERVISOR, last.pc, last.value)


@native
def end_row(tile: TileState) -> None:
    tile.row = Row.NONE
    tile.row_over = True
    tile.sends.length = tile.pair_selects.length = 0  # which other tiles look at
    if tile.status == Status.FENCED:
        tile.status = Status.RUNNING
