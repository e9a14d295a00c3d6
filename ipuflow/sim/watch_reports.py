"""Saying in words what the watch over a user's kernel has seen: an index out of range, a race, or a print."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ipuflow.base.arrays import Bytes
from ipuflow.base.text import counted
from ipuflow.driver.faults import Stop
from ipuflow.formats.watch_tables import KERNEL_HEADER_WORDS, NO_EXTENT, AccessKind, PrintedPiece, local_fields
from ipuflow.sim.core.causes import Cause
from ipuflow.sim.core.state import MOST_PRINTED, TileState, Watch
from ipuflow.sim.core.watching import window_of
from ipuflow.target import memory
from ipuflow.target.isa.registers import WORKER_BASE

_RACE_FIX = "give each element to one pass of the loop, or put lang.barrier() between the two, or loop over a range"


def _legend(tile_memory: Bytes, kernel_table: int) -> Any:
    table = tile_memory[kernel_table - memory.BASE :]
    _, _, accesses, size = table[: 4 * KERNEL_HEADER_WORDS].view("<u4").tolist()
    return json.loads(table[4 * (KERNEL_HEADER_WORDS + 2 * accesses) :][:size].tobytes())


def is_watched(tile: TileState) -> bool:
    """Whether the watch can explain a tile's fault."""
    return tile.fault in (Cause.OUTSIDE_ARGUMENT, Cause.RACE) or _is_wild_access(tile)


def _is_wild_access(tile: TileState) -> bool:
    """An index that leads out of the tile's memory, or into its code, faults before the watch sees it."""
    watch = tile.watch[0]
    if tile.fault not in (Cause.BAD_ADDRESS, Cause.CODE_CONFLICT) or not (tile.watching and watch.kernel_table):
        return False
    window = window_of(watch, tile.fault_pc, 0)
    if not window.line or window.kind == AccessKind.LOCAL:
        return bool(window.line)
    number = window.subject.bit_length() - 1
    return number < watch.argument_count and watch.extents[number] != NO_EXTENT


def watched_fault(tile: TileState, tile_memory: Bytes) -> Stop:
    watch = tile.watch[0]
    is_wild = _is_wild_access(tile)
    window = window_of(watch, tile.fault_pc, 0 if is_wild else watch.fault_access)
    arguments = _legend(tile_memory, watch.kernel_table)["arguments"] if watch.kernel_table else []
    address = tile.fault_detail
    lines = [window.line]
    if window.kind == AccessKind.LOCAL:
        offset, size, element_size = local_fields(window.subject)
        start = tile.contexts[tile.fault_context].m[WORKER_BASE] + offset
        reason = _outside("a local array", address - start, size, element_size)
    elif tile.fault != Cause.RACE:
        number = window.subject.bit_length() - 1 if is_wild else watch.fault_argument
        name, element_size = arguments[number]
        reason = _outside(f'"{name}"', address - watch.starts[number], watch.extents[number], element_size)
    else:
        lines.append(window_of(watch, watch.fault_other_pc, 0).line)
        place = _element_at(watch, address, arguments, window.subject)
        if watch.kernel_table:
            reason = f"two workers use {place} with no barrier between, and one writes it; {_RACE_FIX}"
        else:
            reason = (
                f"two workers use {place} with no barrier between, and one writes it; the other is at PC "
                f"{watch.fault_other_pc:#x}. If that does no harm, begin the routine with `setzi $m14, 1`"
            )
    known = tuple(lines) if watch.kernel_table else ()
    return Stop(tile.number, tile.fault_context, tile.fault_pc, reason, is_cause=True, kernel_lines=known)


def _outside(array: str, offset: int, size: int, element_size: int) -> str:
    length = size // element_size
    index = ((offset + (1 << 31)) % (1 << 32) - (1 << 31)) // element_size  # addresses wrap
    if index >= 0:
        index = max(index, length)  # an access of several elements may begin inside
    return f"index {index:,} is outside {array}, which has {counted(length, 'element')}; keep it in range"


def _element_at(watch: Watch, address: int, arguments: list[tuple[str, int]], subject: int) -> str:
    for number, (name, element_size) in enumerate(arguments[: watch.argument_count]):
        offset = address - watch.starts[number]
        if subject >> number & 1 and 0 <= offset < watch.extents[number]:
            return f'element {offset // element_size:,} of "{name}"'
    return f"the word at {address:#x}"


def printed_by(tile: TileState, tile_memory: Bytes) -> Iterator[str]:
    """The text of each print that a tile's workers have finished."""
    watch = tile.watch[0]
    pieces: dict[int, list[PrintedPiece]] = {}  # by kernel
    unfinished: dict[int, str] = defaultdict(str)  # by worker
    for number in range(min(tile.printed_count, MOST_PRINTED)):
        printed = watch.printed[number]
        if printed.kernel_table not in pieces:
            listed = _legend(tile_memory, printed.kernel_table)["pieces"]
            pieces[printed.kernel_table] = [PrintedPiece(*piece) for piece in listed]
        piece = pieces[printed.kernel_table][printed.piece]
        unfinished[printed.context] += piece.text
        if piece.dtype:
            value = np.frombuffer(np.uint32(printed.bits).tobytes(), piece.dtype, 1)[0]
            unfinished[printed.context] += format(value.item(), piece.format) if piece.format else str(value)
        else:
            yield unfinished.pop(printed.context)
    if tile.printed_count > MOST_PRINTED:
        yield f"(more was printed than the {MOST_PRINTED:,} values that are kept for a tile in one call)\n"
