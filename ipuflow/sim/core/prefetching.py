"""Fetching what the next tile will need while this one runs.

A short phase is mostly waiting for the host's memory, since 1,472 tiles do not fit its caches. But neighbouring tiles
tend to do the same things at the same addresses, so each leaves a trail for the next.
"""

import ctypes
from typing import Any

from ipuflow.jit import native
from ipuflow.jit.records import bytes_of, prefetch
from ipuflow.sim.core.state import SUPERVISOR, TRAIL, Context, Core, TileState
from ipuflow.target import chip, memory
from ipuflow.target.isa.registers import STACK, SupervisorCsr

_LINE = 64
_TILE: Any = TileState
_CONTEXT: Any = Context
_CONTEXTS = [_TILE.contexts.offset + ctypes.sizeof(Context) * number for number in range(1 + chip.WORKERS)]
_FOR_ROWS = [
    _TILE.number.offset,
    _TILE.csr.offset + 4 * SupervisorCsr.INCOMING_MUX,
    *range(_TILE.sends.offset, _TILE.short_logs.offset, _LINE),
    *range(_TILE.short_logs.offset, _TILE.sent.offset, _TILE.short_logs.size // 4),
]
_FOR_RUNNING = [
    *_FOR_ROWS,
    *range(_TILE.ready.offset, _TILE.csr.offset + 4 * SupervisorCsr.FP_ISCL, _LINE),
    *(start + offset for start in _CONTEXTS for offset in range(0, _CONTEXT.lanes.offset, _LINE)),
]


def leave_trail(core: Core, address: int) -> None:
    core.trail[core.trail_length & TRAIL - 1] = address
    core.trail_length += 1


def prefetch_weights(tile: TileState, address: int) -> None:
    """A kernel is about to load weights from `address`. Those after them are likely to be as far on again."""
    upcoming = 2 * address - tile.weights_address
    tile.weights_address = address
    for offset in range(0, _TILE.raw_weights.size + _LINE, _LINE):
        prefetch(tile.memory, upcoming + offset - memory.BASE)


def _prefetch_record(tile: TileState, offsets: list[int]) -> None:
    for offset in offsets:
        prefetch(bytes_of(tile), offset)


@native
def prefetch_for_running(tile: TileState, core: Core) -> None:
    _prefetch_record(tile, _FOR_RUNNING)
    leave_trail(core, tile.contexts[SUPERVISOR].pc)
    leave_trail(core, tile.contexts[SUPERVISOR].m[STACK] - _LINE)
    for index in range(min(core.trail_length, TRAIL)):
        prefetch(tile.memory, core.trail[index] - memory.BASE)
        prefetch(tile.memory, core.trail[index] - memory.BASE + _LINE)
    core.trail_length = 0


@native
def prefetch_for_moving(tile: TileState, after: TileState) -> None:
    """The record of the tile `after` comes now, so that it is there to be read next time."""
    _prefetch_record(after, _FOR_ROWS)
    if tile.row and tile.pointers.length:
        prefetch(tile.memory, 4 * tile.pointers.events[0].value - memory.BASE)
    if tile.row and tile.sends.length:
        prefetch(tile.memory, tile.sends.events[0].value - memory.BASE)
