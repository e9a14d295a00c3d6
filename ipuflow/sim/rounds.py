"""The chip's main loop. One thread leads, and the others help it with each job, a batch of tiles at a time."""

from enum import IntEnum

from ipuflow.jit import native, threads
from ipuflow.sim.core.prefetching import prefetch_for_moving, prefetch_for_running
from ipuflow.sim.core.state import ChipState, Core, Row, Status
from ipuflow.sim.fabric.barriers import Outcome, release, survey
from ipuflow.sim.fabric.buses import prepare_row
from ipuflow.sim.fabric.delivery import end_row, follow_row
from ipuflow.sim.fabric.host_port import serve_packets
from ipuflow.sim.interpreter import run_tile, run_worker

BATCH = 32
_PATIENCE = 100_000  # looks at the other threads' progress, after which a thread sleeps between looks
_NAP = 50  # microseconds
_RUN, _MOVE = range(2)


class ThreadRole(IntEnum):
    """All are one entry point, since each would otherwise compile its own interpreter."""

    LEAD = 0
    HELP = 1
    PASS_HOST_BARRIER = 2
    STEP_WORKER = 3


@native
def run_chip(state: ChipState, core: Core, role: int, tile: int, context: int) -> int:
    if role == ThreadRole.LEAD:
        outcome = _lead(state, core)
        threads.release(state, "is_over", True)
        return outcome
    if role == ThreadRole.HELP:
        looks = 0
        while not threads.acquire(state, "is_over"):
            looks = 0 if _work(state, core) else _wait(looks)
    elif role == ThreadRole.STEP_WORKER:
        run_worker(state.tiles[tile], context, core, state.tiles[tile].contexts[context].time + 1)
    elif survey(state) == Outcome.AT_HOST_BARRIER:
        release(state)
    return Outcome.RUNNING


@native
def _lead(state: ChipState, core: Core) -> int:
    """Run until `state.until`, or until Python is needed."""
    while True:
        _share(state, core, _RUN)
        if state.is_interrupted:
            return Outcome.INTERRUPTED
        outcome = survey(state)
        if outcome == Outcome.AT_CHIP_BARRIER:
            release(state)
        elif outcome == Outcome.HOST_PACKETS:
            serve_packets(state)
            state.bus_used = 0
        elif outcome == Outcome.ROWS:
            # An item is always stored after it was sent, so each sweep gets further, relays included.
            state.unfinished_rows = 1
            while state.unfinished_rows:
                state.unfinished_rows = 0
                _share(state, core, _MOVE)
            state.bus_used = 0
        else:
            return outcome


@native
def _share(state: ChipState, core: Core, job: int) -> None:
    state.job = job
    state.batches_done = 0
    threads.release(state, "next_batch", 0)
    _work(state, core)
    looks = 0
    while threads.acquire(state, "batches_done") < state.batches:
        looks = _wait(looks)


@native
def _wait(looks: int) -> int:
    """Returns the new number of looks that have found nothing."""
    if looks > _PATIENCE:
        threads.sleep(_NAP)
    return looks + 1


@native
def _work(state: ChipState, core: Core) -> bool:
    """Do batches of the job until none is left. Returns whether there was any."""
    has_worked = False
    while threads.acquire(state, "next_batch") < state.batches:
        batch = threads.fetch_and_add(state, "next_batch", 1)
        if batch < state.batches:
            first = BATCH * batch
            end = min(state.count, BATCH * batch + BATCH)
            if state.job == _RUN:
                _run_batch(state, core, first, end)
            else:
                _move_batch(state, first, end)
            threads.fetch_and_add(state, "batches_done", 1)
            has_worked = True
    return has_worked


@native
def _run_batch(state: ChipState, core: Core, first: int, end: int) -> None:
    for number in range(first, end):
        tile = state.tiles[number]
        if threads.acquire(state, "is_interrupted"):
            return
        if tile.row == Row.MOVED:
            end_row(tile)
        if tile.status == Status.RUNNING or tile.active:
            prefetch_for_running(state.tiles[min(number + 1, state.count - 1)], core)
            run_tile(tile, core, state.until)
            if tile.status == Status.FENCED and tile.row == Row.LOGGING:
                prepare_row(state, tile)
            if core.hot_pc:
                threads.release(state, "is_interrupted", True)


@native
def _move_batch(state: ChipState, first: int, end: int) -> None:
    unfinished = 0
    for number in range(first, end):
        tile = state.tiles[number]
        if tile.row == Row.READY:
            last = state.count - 1
            prefetch_for_moving(state.tiles[min(number + 1, last)], state.tiles[min(number + 2, last)])
            if follow_row(state, tile):
                tile.row = Row.MOVED
            else:
                unfinished += 1
    if unfinished:
        threads.fetch_and_add(state, "unfinished_rows", unfinished)
