"""Exchange instructions and barriers. A row only logs what it does and when; the fabric then moves the data."""

import ctypes

from ipuflow.jit import U8, finish, native, switch, when
from ipuflow.jit.integers import choose
from ipuflow.jit.records import copy_bytes, view
from ipuflow.sim.core.causes import Cause, stop
from ipuflow.sim.core.cpu import Cpu, means
from ipuflow.sim.core.state import LOG_LENGTH, PIPELINE, SHORT_LOG, SUPERVISOR, Log, Row, RowEvent, Status, TileState
from ipuflow.target import fabric, memory
from ipuflow.target.isa.registers import SupervisorCsr, Zone

BASE_PUT_CYCLES = 13
MAY_STAY_OPEN = 1  # in the `sctl` of a selection that a put made, perhaps for the phase to come
BASES = (SupervisorCsr.INCOMING_BASE, SupervisorCsr.OUTGOING_BASE)
REGISTERS = (
    *BASES,
    SupervisorCsr.INCOMING_MUX,
    SupervisorCsr.INCOMING_DELTA,
    SupervisorCsr.INCOMING_FORMAT,
    SupervisorCsr.INCOMING_DCOUNT,
    SupervisorCsr.OUTGOING_DELTA,
)


def item_scale(sctl: int) -> int:
    """The logarithm of the bytes in a send's items."""
    return 2 + (sctl >> 2)


def touches_row(address: int, pc: int) -> bool:
    """Whether `address` is in an element that the supervisor fetches from, when it is at `pc`."""
    return (address ^ pc < memory.ELEMENT) | (address ^ pc + memory.FETCH_AHEAD < memory.ELEMENT)


@native
def _open_logs(tile: TileState) -> None:
    tile.row = Row.LOGGING
    tile.partner_selects_done = 0
    _trace_opening(tile)


def _trace_opening(tile: TileState) -> None:
    for number, log in enumerate((tile.sends, tile.selects, tile.pair_selects, tile.pointers)):
        log.events = view(tile.short_logs, SHORT_LOG * number, RowEvent)
        log.length = 0
        log.done = 0


@native
def _log(tile: TileState, log: Log, time: int, value: int, pc: int) -> None:
    if tile.row == Row.NONE:
        if tile.row_over:
            stop(tile, Cause.INTERRUPTED_ROW, SUPERVISOR, pc, 0)
            return
        _open_logs(tile)
    if log.length == SHORT_LOG:
        copy_bytes(view(log.long_space, 0, U8), 0, view(log.events, 0, U8), 0, SHORT_LOG * ctypes.sizeof(RowEvent))
        log.events = log.long_space
    elif log.length == LOG_LENGTH:
        stop(tile, Cause.LONG_ROW, SUPERVISOR, pc, 0)
        return
    event = log.events[log.length]
    event.time = time
    event.value = value
    event.pc = pc
    event.count = 0
    event.sctl = 0
    log.length += 1


@native
def _continues_send(tile: TileState, time: int, address: int) -> bool:
    if not tile.sends.length or address == memory.block_start(address):
        return False
    send = tile.sends.events[tile.sends.length - 1]
    follows = send.time + send.count == time and send.value + (send.count << item_scale(send.sctl)) == address
    return follows and send.sctl == tile.sctl


@native
def _log_sends(tile: TileState, time: int, count: int, pc: int) -> None:
    """Log a run of items from the cursor, as one send for each memory element that it reads."""
    csr = tile.csr
    scale = item_scale(tile.sctl)
    address = csr[SupervisorCsr.OUTGOING_BASE] + csr[SupervisorCsr.OUTGOING_DELTA]
    csr[SupervisorCsr.OUTGOING_DELTA] += count << scale
    while count and tile.sctl & fabric.BOTH_WAYS:
        misaligned = address & (1 << scale) - 1
        if misaligned or not memory.BASE <= address < memory.END:
            stop(tile, Cause.MISALIGNED if misaligned else Cause.BAD_ADDRESS, SUPERVISOR, pc, address)
        elif touches_row(address, pc):
            stop(tile, Cause.CODE_CONFLICT, SUPERVISOR, pc, address)
        elif not _continues_send(tile, time, address):
            _log(tile, tile.sends, time, address, pc)
        if tile.status == Status.FAULTED:
            return
        send = tile.sends.events[tile.sends.length - 1]
        piece = min(count, memory.block_end(address) - address >> scale)
        send.count = send.count + piece
        send.sctl = tile.sctl
        time = time + piece
        address = address + (piece << scale)
        count = count - piece


@native
def _log_pic(tile: TileState, time: int, pic: int, pc: int) -> None:
    log = tile.pointers
    _log(tile, log, time + (fabric.FORMAT_LEAD if pic & fabric.FORMAT else 0), pic, pc)
    if log.length > 1 and log.events[log.length - 2].time > log.events[log.length - 1].time:
        a = log.events[log.length - 2]
        b = log.events[log.length - 1]
        a.time, b.time = b.time, a.time
        a.value, b.value = b.value, a.value
        a.pc, b.pc = b.pc, a.pc


@native
def _log_xpic(tile: TileState, time: int, xpic: int, pc: int) -> None:
    if tile.active:
        stop(tile, Cause.EXCHANGE_WITH_WORKERS, SUPERVISOR, pc, 0)
    elif xpic & fabric.PAIR_MUX:
        tile.csr[SupervisorCsr.INCOMING_MUXPAIR] = xpic - fabric.PAIR_MUX
        _log(tile, tile.pair_selects, time, xpic - fabric.PAIR_MUX, pc)
    else:
        tile.csr[SupervisorCsr.INCOMING_MUX] = xpic
        _log(tile, tile.selects, time, xpic, pc)


def _leave_if_faulted(cpu: Cpu) -> None:
    with when(cpu.tile.status == Status.FAULTED, rarely=True):
        finish()


def _select(cpu: Cpu, time: int, xpic: int) -> None:
    _log_xpic(cpu.tile, time, xpic, cpu.issue.pc)
    _leave_if_faulted(cpu)


def _point(cpu: Cpu, time: int, pic: int) -> None:
    _log_pic(cpu.tile, time, pic, cpu.issue.pc)
    _leave_if_faulted(cpu)


def before_put(cpu: Cpu, csr: int, value: int) -> None:
    if csr in BASES:
        cpu.issue.lasts = BASE_PUT_CYCLES
    if csr == SupervisorCsr.INCOMING_MUX:
        with when((cpu.tile.row_over == 0) & ((value < fabric.HOST_PORT) | (cpu.tile.csr[csr] < fabric.HOST_PORT))):
            _select(cpu, cpu.issue.time, value & 0x1FFF)
            cpu.tile.selects.events[cpu.tile.selects.length - 1].sctl = MAY_STAY_OPEN
    elif csr not in (SupervisorCsr.OUTGOING_BASE, SupervisorCsr.OUTGOING_DELTA):
        cpu.fence()


@means("delay")
def _delay(cpu: Cpu, count: int) -> None:
    cpu.issue.lasts = count + 1


@means("delayxpic")
def _delay_then_select(cpu: Cpu, count: int, selector: int, value: int) -> None:
    _select(cpu, cpu.issue.time + count, fabric.PAIR_MUX * selector | value)
    _delay(cpu, count)


@means("delaypic")
def _delay_then_point(cpu: Cpu, count: int, selector: int, value: int) -> None:
    _point(cpu, cpu.issue.time + count, fabric.FORMAT * selector | value)
    _delay(cpu, count)


def _send_on(cpu: Cpu, count: int) -> None:
    _log_sends(cpu.tile, cpu.issue.time, count + 1, cpu.issue.pc)
    _leave_if_faulted(cpu)
    _delay(cpu, count)


@means("sendoff")
def _send_from_cursor(cpu: Cpu, count: int, sctl: int, delta: int = 0) -> None:
    cpu.require(delta == 0, Cause.UNMODELLED_INSTRUCTION, cpu.word)
    cpu.tile.sctl = sctl
    _send_on(cpu, count)


@means("send")
def _send(cpu: Cpu, count: int, address: int, sctl: int) -> None:
    cpu.tile.csr[SupervisorCsr.OUTGOING_DELTA] = address << item_scale(sctl)
    _send_from_cursor(cpu, count, sctl)


@means("sendpic")
def _control_then_send(cpu: Cpu, count: int, selector: int, value: int) -> None:
    with when(selector < 2):
        _select(cpu, cpu.issue.time, fabric.PAIR_MUX * selector | value & 0x1FFF)
    with when(selector >= 2):
        _point(cpu, cpu.issue.time, fabric.FORMAT * (selector & 1) | value)
    _send_on(cpu, count)


@means("sendpicp")
def _both_then_send(cpu: Cpu, count: int, address: int, sctl: int, pic_selector: int) -> None:
    cpu.require(cpu.issue.pc & 7 == 0, Cause.BAD_INSTRUCTION, cpu.word)
    payload = cpu.fetch(cpu.issue.next_pc)
    cpu.issue.next_pc += 4
    cpu.require(pic_selector | payload >> 31 == 0, Cause.PAIRED_DOUBLE)
    _select(cpu, cpu.issue.time, payload >> 18)
    _point(cpu, cpu.issue.time, payload & 0x3FFFF)
    _send(cpu, count, address, sctl)


@means("sans")
def _excuse(cpu: Cpu, count: int) -> None:
    cpu.fence()
    cpu.tile.credit_time = choose(cpu.tile.credit, cpu.tile.credit_time, cpu.issue.time)
    cpu.tile.credit += count + 1


@means("sync")
def _sync(cpu: Cpu, zone: int) -> None:
    """A wait leaves the PC and the time on the `sync`. Whoever ends the wait moves them on."""
    tile = cpu.tile
    cpu.fence()
    cpu.issue.lasts = PIPELINE
    waits = {
        Zone.RECEIVE: (tile.csr[SupervisorCsr.INCOMING_DCOUNT], Status.AWAITING_HOST),
        Zone.CREDIT: (tile.credit, Status.SPENDING_CREDIT),
        Zone.WORKERS: (0, Status.RUNNING),  # the scheduler has let them all exit
        **dict.fromkeys((Zone.CHIP, Zone.HOST, Zone.HOST_OWNER), (1, Status.AT_BARRIER)),
    }
    for case in switch(zone, waits):
        if case is None:
            cpu.fault(Cause.UNMODELLED_SETTING, zone)
            continue
        must_wait, status = waits[Zone(case)]
        with when(must_wait):
            tile.status = status
            if status == Status.AT_BARRIER:
                tile.zone = case
            if case == Zone.CHIP:
                with when(tile.csr[SupervisorCsr.INCOMING_MUX] < fabric.HOST_PORT, rarely=True):
                    tile.row_over = False
                    _select(cpu, cpu.issue.time, tile.csr[SupervisorCsr.INCOMING_MUX])
            cpu.pause()
