"""A chip as it is switched on. Registers hold junk, so that a missing initialisation shows."""

import contextlib
import ctypes
import mmap
from typing import Any

import numpy as np

from ipuflow.base.arrays import Bytes, Ints, round_up
from ipuflow.sim.core.half_functions import tables
from ipuflow.sim.core.state import LOG_LENGTH, MOST_SUSPECTS, UNITS, Log, RowEvent, Status, Suspect, TileState, Watch
from ipuflow.target import chip, fabric, memory
from ipuflow.target.isa.registers import SupervisorCsr, UpperCsr

_JUNK = 0x7FA57EA5  # a NaN as one value or as two, and no address
_LOGS = ("sends", "selects", "pair_selects", "pointers")
_HUGE_PAGE = 2 << 20
# Tiles use the same addresses, which would all compete for the same few sets of the host's caches.
_SKEW = 17 * 64
_MARGIN = 2 << 20  # that translated loads may stray into


def zeros(size: int, is_dense: bool = False) -> Bytes:
    """Memory that costs nothing until it is touched. If it `is_dense`, huge pages make that faster."""
    flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0)
    pages = mmap.mmap(-1, round_up(size, _HUGE_PAGE) if is_dense else size, flags=flags)
    if is_dense and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # the kernel may have none
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype=np.uint8)[:size]


def _addresses(rows: Bytes) -> Ints:
    return rows.ctypes.data + rows.strides[0] * np.arange(len(rows))


def _first_state() -> TileState:
    tile = TileState(status=Status.HALTED)
    for number in range(1 + chip.WORKERS):
        context = tile.contexts[number]
        for register in range(12):
            context.m[register] = _JUNK
        for register in range(8):
            context.a[register] = _JUNK
        for word in range(4):
            context.upper[UpperCsr.PRNG_0_0 + word] = _JUNK * (1 + word + 4 * number) & 0xFFFFFFFF
        for accumulator in range(2 * UNITS):
            context.chains[accumulator] = float("nan")
    tile.csr[SupervisorCsr.INCOMING_MUX] = tile.csr[SupervisorCsr.INCOMING_MUXPAIR] = fabric.NEUTRAL
    for element in range(memory.END // memory.ELEMENT):
        tile.stored[element] = -fabric.STORE_SHADOW - 1
    return tile


class Silicon:
    """The tiles' records, and all the memory that they point to."""

    def __init__(self, count: int, is_strict: bool) -> None:
        stride = memory.SIZE + _SKEW
        whole = zeros(count * stride + 2 * _MARGIN)
        self.memory = whole[_MARGIN:-_MARGIN].reshape(count, stride)[:, : memory.SIZE]
        self.written = zeros(count * memory.SIZE // 4).reshape(count, -1)
        self._suspects = zeros(count * MOST_SUSPECTS * ctypes.sizeof(Suspect)).reshape(count, -1)
        self._watches = zeros(count * ctypes.sizeof(Watch)).reshape(count, -1)
        self._logs = zeros(len(_LOGS) * count * (LOG_LENGTH * ctypes.sizeof(RowEvent) + _SKEW)).reshape(
            len(_LOGS), count, -1
        )

        records = zeros(count * ctypes.sizeof(TileState), count > chip.ROW).reshape(count, -1)
        records[:] = np.frombuffer(bytes(_first_state()), np.uint8)
        self.tiles = (TileState * count).from_buffer(records.data)
        tile: Any = TileState
        log: Any = Log
        self.printed_counts = records.view(np.int64)[:, tile.printed_count.offset // 8]
        columns: dict[int, int | Ints] = {
            tile.number.offset: np.arange(count),
            tile.is_strict.offset: int(is_strict),
            tile.memory.offset: _addresses(self.memory),
            tile.half_functions.offset: tables().ctypes.data,
            tile.written.offset: _addresses(self.written),
            tile.suspects.offset: _addresses(self._suspects),
            tile.watch.offset: _addresses(self._watches),
        }
        for name, space in zip(_LOGS, self._logs, strict=True):
            columns[getattr(tile, name).offset + log.long_space.offset] = _addresses(space)
        for offset, values in columns.items():
            records.view(np.int64)[:, offset // 8] = values
