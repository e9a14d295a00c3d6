"""Copying and filling runs of words within each tile, by kernels that read a table of those runs."""

from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, round_up
from ipuflow.compiler.emit.builder import CALL_CYCLES, PlanBuilder
from ipuflow.compiler.kernelgen.kernel_writer import WORDS, KernelWriter
from ipuflow.compiler.move.runs import Runs, table_rows
from ipuflow.compiler.plan.buffers import HALF_UNIT, UNIT, WORD, Sharded, unit_bytes
from ipuflow.target import chip

# Cycles that a byte of a table or of code is worth. Those stay on a tile for as long as the program does.
BYTE_PRICE = 0.5
WORD_CYCLES = 4  # to copy one word by its own entry in a table

_PIECE = 32  # words that one worker copies at a time
_MOST_PIECES = 48  # roughly, on a tile. A larger copy has longer pieces, so that its table stays small
_SHORT_FILL = 8  # words. A longer run is worth a loop of its own
_BLOCK_CYCLES = 8  # to read the entry of a block
_PIECE_CYCLES = 14  # to read the entry of a piece, and to start its loop
_ACCESS_CYCLES = 2  # a load and a store


class _Method(NamedTuple):
    """An entry of the table is either a block of a fixed size, or a piece that has a length of its own."""

    block: int | None  # words
    access: int  # words that one load takes
    cycles: int  # on the busiest tile
    table_bytes: int

    @property
    def cost(self) -> float:
        return CALL_CYCLES + self.cycles + BYTE_PRICE * self.table_bytes


def _cheapest_method(runs: Runs) -> _Method:
    bits = int(np.bitwise_or.reduce(runs.read | runs.written | runs.length))
    alignment = bits & -bits  # the largest power of two that divides them all
    access = min(alignment, 2)
    words = int(np.bincount(runs.receiver, runs.length).max())
    pieces = int(np.bincount(runs.receiver, ceil_div(runs.length, _longest_piece(runs))).max())

    piece_cycles = _PIECE_CYCLES + _ACCESS_CYCLES * words / pieces / access
    by_pieces = _Method(None, access, int(round_up(pieces, chip.WORKERS) * piece_cycles), 3 * WORD * pieces)
    if alignment < UNIT // WORD:
        block = access
        block_cycles = WORD_CYCLES
        entry_bytes = 2 * WORD
    else:
        block = min(alignment, _PIECE // 2)
        block_cycles = _BLOCK_CYCLES + _ACCESS_CYCLES * block // access
        entry_bytes = WORD
    blocks = words // block
    by_blocks = _Method(block, access, round_up(blocks, chip.WORKERS) * block_cycles, entry_bytes * blocks)
    return min(by_blocks, by_pieces, key=lambda method: method.cost)


def _longest_piece(runs: Runs) -> int:
    """It is a multiple of `_PIECE`, so that pieces are as well aligned as their runs."""
    words = int(np.bincount(runs.receiver, runs.length).max())
    return _PIECE * max(1, words // (_MOST_PIECES * _PIECE))


def copying_cost(runs: Runs) -> float:
    return 0 if runs.is_empty else _cheapest_method(runs).cost


def copy_runs(builder: PlanBuilder, target: Sharded, source: Sharded, runs: Runs) -> None:
    """Copy on each receiver. The source may be the target, if no word is both read and written."""
    if runs.is_empty:
        return
    block, access, cycles, _ = _cheapest_method(runs)
    entries = runs.in_pieces(block or _longest_piece(runs))
    if entries.length.max() > _PIECE:  # workers take entries in turn, and none must get all the long ones
        entries = entries.only(np.argsort(-entries.length, kind="stable"))
    if block is None:
        columns = [entries.written // access, entries.read // access, entries.length // access]
        body = [
            "to, start = out + table[3 * entry], x + table[3 * entry + 1]",
            "for i in range(table[3 * entry + 2]):",
            "    to[i] = start[i]",
        ]
    elif block == access:
        columns = [entries.written // access, entries.read // access]
        body = ["out[table[2 * entry]] = x[table[2 * entry + 1]]"]
    else:  # a tile has few enough of these blocks that both offsets fit in one word
        columns = [entries.written // block | entries.read // block << 16]
        loads = block // access
        body = [
            f"to, start = out + (table[entry] & 0xffff) * {loads}, x + (table[entry] >> 16) * {loads}",
            f"for i in unrolled({loads}):",
            "    to[i] = start[i]",
        ]
    kernel = _table_kernel(builder, entries.receiver, columns, body)
    element = WORDS if access == 2 else "float32"
    kernel.array("out", target, element, "Out")
    kernel.array("x", source, element)
    kernel.call("copy_runs", cycles)


def fill_runs(builder: PlanBuilder, target: Sharded, word: int, runs: Runs) -> None:
    """Store `word` in these runs, and nowhere else."""
    signed = int(np.uint32(word).view(np.int32))
    if runs.length.mean() < _SHORT_FILL:
        entries = runs.in_pieces(1)
        columns = [entries.written]
        body = [f"out[table[entry]] = {signed}"]
    else:
        entries = runs.in_pieces(_PIECE)
        columns = [entries.written, entries.length]
        body = ["to = out + table[2 * entry]", "for i in range(table[2 * entry + 1]):", f"    to[i] = {signed}"]
    kernel = _table_kernel(builder, entries.receiver, columns, body)
    kernel.array("out", target, "int32", "Out")
    kernel.call("fill_runs", WORD_CYCLES * int(np.bincount(runs.receiver, runs.length).max()))


def fill_span(builder: PlanBuilder, target: Sharded, word: int, runs: Runs) -> None:
    """Store `word` from each tile's first run to its last. That needs no table, but overwrites what lies between."""
    tiles, owner = np.unique(runs.receiver, return_inverse=True)
    unit = unit_bytes(target.dtype)
    first = np.full(len(tiles), target.shard_bytes)
    stop = np.zeros(len(tiles), np.int64)
    np.minimum.at(first, owner, WORD * runs.written // unit)
    np.maximum.at(stop, owner, ceil_div(WORD * (runs.written + runs.length), unit))
    builder.call("fill", tiles, [(target, first * unit)], (stop - first) * unit // HALF_UNIT, word)


def _table_kernel(builder: PlanBuilder, receivers: Ints, columns: list[Ints], body: list[str]) -> KernelWriter:
    """A kernel whose workers run `body` for each `entry` of its tile. `table` holds the columns' values by entry."""
    tiles, owner, counts = np.unique(receivers, return_inverse=True, return_counts=True)
    kernel = KernelWriter(builder, tiles)
    kernel.array("table", builder.table(tiles, table_rows(owner, np.stack(columns, axis=1), len(tiles))), "int32")
    with kernel.suite(f"for entry in parallel({kernel.scalar(counts)})"):
        for line in body:
            kernel.write(line)
    return kernel
