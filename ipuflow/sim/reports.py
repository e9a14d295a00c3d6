"""Saying in words where simulated tiles are, and why."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ipuflow.base.arrays import Bytes
from ipuflow.driver.faults import Stop
from ipuflow.sim.core.causes import CYCLE_SHIFT, EXPLANATIONS, Cause
from ipuflow.sim.core.state import Status, TileState
from ipuflow.sim.watch_reports import is_watched, watched_fault
from ipuflow.target.isa.forms import form_of
from ipuflow.target.isa.registers import Zone


def activity_of(tile: TileState) -> Stop:
    context = (tile.active & -tile.active).bit_length()
    return Stop(tile.number, context, tile.contexts[context].pc, _activity(tile))


def _activity(tile: TileState) -> str:
    match tile.status:
        case Status.AT_BARRIER if tile.host_enabled:
            return "waits at a barrier without having ended its host packets"
        case Status.AT_BARRIER:
            return f"waits at a {'chip' if tile.zone == Zone.CHIP else 'host'} barrier"
        case Status.SPENDING_CREDIT:
            return "waits for barriers that it sits out"
        case Status.AWAITING_HOST:
            return "waits for words from the host"
        case Status.HALTED:
            return "has halted"
    return "is running"


def fault_of(tile: TileState, tile_memory: Bytes) -> Stop:
    if is_watched(tile):
        return watched_fault(tile, tile_memory)
    cycle = 0
    detail = tile.fault_detail
    if tile.fault == Cause.EXCHANGE_CLASH:
        cycle, detail = divmod(detail, 1 << CYCLE_SHIFT)
    reason = EXPLANATIONS[Cause(tile.fault)].format(detail, cycle=cycle)
    if tile.fault == Cause.UNMODELLED_INSTRUCTION and (form := form_of(tile.fault_detail)):
        reason += f" ({form.mnemonic})"
    return Stop(tile.number, tile.fault_context, tile.fault_pc, reason, is_cause=True)


def suspects_of(tile: TileState) -> Iterator[Stop]:
    for index in range(tile.suspect_count):
        suspect = tile.suspects[index]
        reason = f"reads {suspect.address:#x}, which was never written"
        yield Stop(tile.number, suspect.context, suspect.pc, reason, is_cause=True)


def why_deadlocked(tiles: Sequence[TileState]) -> str:
    if any(tile.status == Status.AWAITING_HOST or tile.host_enabled for tile in tiles):
        return "deadlock: a transfer with the host cannot finish"
    if not any(tile.status == Status.AT_BARRIER for tile in tiles):
        return "deadlock: the tiles disagree about barriers. Some sit out one that no tile waits at"
    counts = Counter(
        f"at a {'chip' if tile.zone == Zone.CHIP else 'host'} barrier" if tile.status == Status.AT_BARRIER else "halted"
        for tile in tiles
        if tile.status == Status.AT_BARRIER or not tile.credit
    )
    return (
        f"deadlock: the tiles disagree about barriers, with {' and '.join(f'{n:,} {at}' for at, n in counts.items())}. "
        "Every tile must account for every barrier, in the same order, by sync or by sans"
    )
