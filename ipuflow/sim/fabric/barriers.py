"""What the tiles are waiting for, once none can run by itself; and the completion of a barrier."""

from enum import IntEnum

from ipuflow.jit import native
from ipuflow.sim.core.state import SUPERVISOR, ChipState, Row, Status
from ipuflow.target.isa.registers import Zone

# From the last tile's arrival to the release. On a C600, a phase between two cycle stamps took 229 to 295 cycles more
# than its rows. We charge the slowest, of which the stamps and the calls around the barrier take at least 74.
BARRIER_CYCLES = 295 - 74


class Outcome(IntEnum):
    RUNNING = 0
    AT_HOST_BARRIER = 1
    HALTED = 2
    FAULTED = 3
    DEADLOCKED = 4
    # The machine deals with these by itself.
    AT_CHIP_BARRIER = 5
    ROWS = 6
    HOST_PACKETS = 7
    INTERRUPTED = 8


@native
def survey(state: ChipState) -> int:
    statuses = 0
    zones = 0
    traffic = 0
    absent = 0
    still_enabled = 0
    now = state.now
    for number in range(state.count):
        tile = state.tiles[number]
        now = max(now, tile.contexts[SUPERVISOR].time)
        statuses |= 1 << tile.status
        still_enabled |= tile.host_enabled
        if tile.row == Row.READY:
            traffic |= 1 << (tile.zone & 7)
        if tile.status == Status.AT_BARRIER:
            zones |= 1 << (tile.zone & 7)
        elif not tile.credit:
            absent = True
    state.now = now
    if statuses & 1 << Status.FAULTED:
        return Outcome.FAULTED
    if statuses & 1 << Status.RUNNING:
        return Outcome.RUNNING
    if traffic:
        return Outcome.HOST_PACKETS if traffic == 1 << Zone.HOST else Outcome.ROWS
    if statuses == 1 << Status.HALTED:
        return Outcome.HALTED
    if absent or still_enabled or zones.bit_count() != 1:
        return Outcome.DEADLOCKED
    return Outcome.AT_HOST_BARRIER if zones == 1 << Zone.HOST else Outcome.AT_CHIP_BARRIER


@native
def release(state: ChipState) -> None:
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
            tile.status = Status.RUNNING
            tile.row_over = False
