"""Sorting: a merge sort on each tile, and then Batcher's bitonic network with a tile's block in place of each element.

Each step of the network is one exchange, in which two tiles swap their blocks. Both merge the two, and one keeps the
lower half and the other the upper. If only the first few results are wanted, the blocks meet in a knockout instead.
"""

import math
from collections.abc import Iterator

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints, round_up
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.sorting import Sort
from ipuflow.ops.movement import reshaped, select
from ipuflow.passes.library import sorting_kernels as kernels
from ipuflow.passes.library.layouts import extended, in_boxes, rows_from_tiles, rows_to_tiles
from ipuflow.target.chip import WORKERS
from ipuflow.target.layout import LINE

_MERGE_CYCLES = 8  # for each word of the result
_STEP_CYCLES = 2500  # for the exchange's barrier, and for finding where each worker starts


def sort(options: Sort, x: Tensor, tiles: int, with_positions: bool) -> list[Tensor]:
    """The values, and then their positions if those are asked for."""
    *batch, size = x.shape
    rows = math.prod(batch)
    count = options.count or size
    words = 2 if with_positions or size > kernels.ZERO_KEYS else 1
    parts = _tiles_for_a_row(size, count, words, tiles // rows)
    length = _block_length(size, parts)
    kept = min(count, length)
    x = reshaped(x, (rows, size))
    if parts > 1:
        x = reshaped(extended(in_boxes(x, (1, length)), -1, parts * length), (rows * parts, length))
    x = rows_to_tiles(x, tiles)
    blocks, per_tile, _ = x.shape
    constants = {"WORDS": words, "FLOATS": x.dtype == "float32", "DESCENDING": options.descending}

    shares_rows = per_tile < WORKERS
    entries, _ = kernels.SORT_BLOCKS.given(
        **constants, SIZE=size, ROWS=per_tile, LENGTH=length, KEPT=kept, SHARES_ROWS=shares_rows
    )(
        blocks,
        (blocks, per_tile * kept * words),
        (blocks, 2 * length * words * (1 if shares_rows else WORKERS)),
        x,
        np.arange(blocks) % parts * length,
        cycles=per_tile * _sorting_cycles(length, kept, words),
    )
    places = ints(np.arange(blocks).reshape(-1, parts))
    if count <= length:
        entries, places = _knockout(entries, places, kept, words)
    else:
        entries = _network(entries, places, kept, words)

    shape = (places.size, per_tile * kept)
    unpacking = kernels.unpacking(x.dtype.name).given(**constants, COUNT=shape[1])
    results = unpacking(places.ravel(), shape, shape, entries, cycles=20 * shape[1])
    wanted = results if with_positions else results[:1]
    if places.shape[1] > 1:
        wanted = [in_boxes(result.reshape(rows, -1)[:, :count], (1, length)) for result in wanted]
    return [rows_from_tiles(result, (*batch, count)) for result in wanted]


def _block_length(size: int, parts: int) -> int:
    return size if parts == 1 else round_up(ceil_div(size, parts), LINE)


def _sorting_cycles(length: int, kept: int, words: int) -> float:
    return _MERGE_CYCLES * words * length * (2 + math.log2(kept))


def _tiles_for_a_row(size: int, count: int, words: int, most: int) -> int:
    def cycles(parts: int) -> float:
        length = _block_length(size, parts)
        kept = min(count, length)
        levels = (parts - 1).bit_length()
        steps = levels if count <= length else levels * (levels + 1) // 2
        return _sorting_cycles(length, kept, words) + steps * (_STEP_CYCLES + (1 + _MERGE_CYCLES) * words * kept)

    parts = min((min(2**level, max(1, most)) for level in range(most.bit_length() + 1)), key=cycles)
    return ceil_div(size, _block_length(size, parts))


def _merged(places: Ints, own: Tensor, other: Tensor, has_other: Ints, first: Ints | int, words: int) -> Tensor:
    """On each tile, a block's worth of the merge of two blocks, from the entry `first` on."""
    length = own.shape[1] // words
    merging = kernels.MERGE_BLOCKS.given(WORDS=words, LENGTH=length)
    cycles = _STEP_CYCLES + _MERGE_CYCLES * words * length
    (merged,) = merging(places.ravel(), own.shape, own, other, np.where(has_other, length, 0), first, cycles=cycles)
    return merged


def _network(entries: Tensor, places: Ints, length: int, words: int) -> Tensor:
    """Every comparison puts the lower half first. So a block that is absent acts as the greatest, and never moves."""
    parts = places.shape[1]
    own = places.ravel()
    part = own % parts
    for flipped_bits in _network_steps(parts):
        partner = part ^ flipped_bits
        has_partner = partner < parts
        other = select(entries, 0, np.where(has_partner, own - part + partner, own))
        entries = _merged(places, entries, other, has_partner, np.where(partner < part, length, 0), words)
    return entries


def _network_steps(parts: int) -> Iterator[int]:
    """For each step, the bits in which partners differ. For 8 parts they are 1; 3, 1; and 7, 2, 1."""
    for level in range((parts - 1).bit_length()):
        yield 2 ** (level + 1) - 1
        yield from (2**bit for bit in reversed(range(level)))


def _knockout(entries: Tensor, places: Ints, kept: int, words: int) -> tuple[Tensor, Ints]:
    """Neighbours keep the better half of their entries, until one block is left of each row. It gives their tiles."""
    while (parts := places.shape[1]) > 1:
        own = np.arange(places.size).reshape(places.shape)[:, ::2].ravel()
        has_partner = own % parts + 1 < parts
        places = places[:, ::2]
        other = select(entries, 0, np.where(has_partner, own + 1, own))
        entries = _merged(places, select(entries, 0, own), other, has_partner, 0, words)
    return entries, places
