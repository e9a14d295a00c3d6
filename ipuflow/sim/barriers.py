"""What happens once no tile can run by itself: data moves, or a barrier completes."""

from enum import IntEnum

from ipuflow.isa.registers import Zone
from ipuflow.sim.cpu import has_traffic
from ipuflow.sim.fabric import move_words, reserve_bus
from ipuflow.sim.host_port import serve_packets
from ipuflow.sim.state import SUPERVISOR, ChipState, Status, TileState
from ipuflow.trace import native

# From the last tile's arrival to the release. A C600 was measured at 229 to 295 cycles for a phase's whole
# overhead; the barrier's own share is unknown, so it is charged all of a middling figure.
BARRIER_CYCLES = 260


class Outcome(IntEnum):
    RUNNING = 0
    AT_HOST_BARRIER = 1
    HALTED = 2
    FAULTED = 3
    DEADLOCKED = 4


@native
def settle(state: ChipState, host_agrees: bool) -> int:
    """Take the chip one step on, if its tiles are waiting for that. Returns an `Outcome`."""
    statuses, zones, traffic, absent, still_enabled = 0, 0, 0, 0, 0
    for number in range(state.count):
        tile = state.tiles[number]
        state.now = max(state.now, tile.contexts[SUPERVISOR].time)
        statuses |= 1 << tile.status
        still_enabled |= tile.host_enabled
        if has_traffic(tile):
            traffic |= 1 << (tile.zone & 7)
        if tile.status == Status.AT_BARRIER:
            zones |= 1 << (tile.zone & 7)
        elif not tile.credit:
            absent = True
    if statuses & 1 << Status.FAULTED:
        return Outcome.FAULTED
    if statuses & 1 << Status.RUNNING:
        return Outcome.RUNNING
    if traffic:
        _move_data(state, traffic == 1 << Zone.HOST)
        return Outcome.RUNNING
    if statuses == 1 << Status.HALTED:
        return Outcome.HALTED
    if absent or still_enabled or zones.bit_count() != 1:
        return Outcome.DEADLOCKED
    if zones == 1 << Zone.HOST and not host_agrees:
        return Outcome.AT_HOST_BARRIER
    _release(state)
    return Outcome.RUNNING


@native
def _move_data(state: ChipState, with_host: bool) -> None:
    if not reserve_bus(state):
        return
    if with_host:
        serve_packets(state)
    else:
        move_words(state)
    for number in range(state.count):
        tile = state.tiles[number]
        if has_traffic(tile):
            _end_row(tile)


@native
def _end_row(tile: TileState) -> None:
    tile.sends.length = tile.selects.length = tile.pair_selects.length = tile.pointers.length = 0
    tile.sends.done = tile.selects.done = tile.pair_selects.done = tile.partner_selects_done = tile.pointers.done = 0
    tile.row_over = True
    if tile.status == Status.FENCED:
        tile.status = Status.RUNNING


@native
def _release(state: ChipState) -> None:
    last_arrival = 0
    for number in range(state.count):
        tile = state.tiles[number]
        arrival = tile.contexts[SUPERVISOR].time if tile.status == Status.AT_BARRIER else tile.credit_time
        last_arrival = max(last_arrival, arrival)
    for number in range(state.count):
        tile = state.tiles[number]
        if tile.status != Status.AT_BARRIER:
            tile.credit -= 1
        if tile.status == Status.AT_BARRIER or (tile.status == Status.SPENDING_CREDIT and not tile.credit):
            supervisor = tile.contexts[SUPERVISOR]
            supervisor.pc += 4
            supervisor.time = max(supervisor.time, last_arrival + BARRIER_CYCLES)
            tile.status, tile.row_over = Status.RUNNING, False
